"""Sparse cross-entropy, from logits and from probabilities."""

from typing import Any

from mila import config
from mila.backend.contracts.fused import LABEL_ADVICE, NO_CLASS
from mila.backend.core import Buffer, Operation, Spec, register
from mila.backend.cuda.runtime.context import CudaContext
from mila.backend.cuda.runtime.kernel import BLOCK, WARP, pack_width, power_of_two


class _SparseLoss(Operation[CudaContext]):
    threads = WARP
    variant: tuple[int, ...] = ()

    def measure(self, classes: int, ignore_class: int | None) -> None:
        self.classes = self.range_of("labels", classes, LABEL_ADVICE)
        self.ignored = NO_CLASS if ignore_class is None else ignore_class

    def measure_logits(self, logits: Spec, classes: int, ignore_class: int | None) -> None:
        """Two long rows share a multiprocessor: one is read while the other is written, and both stay in cache."""
        self.measure(classes, ignore_class)
        width = pack_width(logits, logits.shape[-1])
        packs = logits.shape[-1] // width
        if packs <= 256:
            self.threads = power_of_two(packs // 4, 1, WARP)
        else:
            self.threads = BLOCK if packs <= 2048 else 512
        self.variant = width, self.threads

    def for_rows(self, function: str, *buffers: Any, scores: Buffer, targets: Buffer) -> None:
        labels = targets, scores.shape[-1], self.classes, self.ignored
        kernel = self.context.kernel("cross_entropy.cu", function, scores.dtype, *self.variant)
        kernel.for_each(targets.size, *buffers, scores, labels, threads=self.threads)


@register("softmax_cross_entropy", "cuda")
class SoftmaxCrossEntropy(_SparseLoss):
    def build(self, logits: Spec, targets: Spec, *, ignore_class: int | None, classes: int) -> None:
        self.measure_logits(logits, classes, ignore_class)
        self.normalizers = self.saved((targets.size, 2))

    def forward(self, losses: Buffer, logits: Buffer, targets: Buffer) -> None:
        self.for_rows("from_logits", losses, self.normalizers, None, None, scores=logits, targets=targets)

    def backward(self, dlogits: Buffer, dlosses: Buffer, logits: Buffer, targets: Buffer) -> None:
        self.for_rows("from_logits_backward", dlogits, dlosses, self.normalizers, scores=logits, targets=targets)


@register("softmax_cross_entropy_and_gradient", "cuda")
class SoftmaxCrossEntropyAndGradient(_SparseLoss):
    def build(self, logits: Spec, targets: Spec, dlosses: Spec, *, ignore_class: int | None, classes: int) -> None:
        self.measure_logits(logits, classes, ignore_class)

    def forward(self, dlogits: Buffer, losses: Buffer, logits: Buffer, targets: Buffer, dlosses: Buffer) -> None:
        self.for_rows("from_logits", losses, None, dlogits, dlosses, scores=logits, targets=targets)


@register("softmax_cross_entropy_and_codes", "cuda")
class SoftmaxCrossEntropyAndCodes(SoftmaxCrossEntropyAndGradient):
    def forward(self, *buffers: Buffer) -> None:
        *results, logits, targets, dlosses = buffers
        self.for_rows("from_logits_to_codes", *results, dlosses, scores=logits, targets=targets)


@register("cross_entropy", "cuda")
class CrossEntropy(_SparseLoss):
    @classmethod
    def supports(cls, context: Any, *inputs: Any, **settings: Any) -> bool:
        return config.epsilon() == 1e-7  # As in `clipped`.

    def build(self, probabilities: Spec, targets: Spec, *, ignore_class: int | None) -> None:
        self.measure(probabilities.shape[-1], ignore_class)

    def forward(self, losses: Buffer, probabilities: Buffer, targets: Buffer) -> None:
        self.for_rows("from_probabilities", losses, scores=probabilities, targets=targets)

    def backward(self, dp: Buffer, dlosses: Buffer, probabilities: Buffer, targets: Buffer) -> None:
        self.for_rows("from_probabilities_backward", dp, dlosses, scores=probabilities, targets=targets)
