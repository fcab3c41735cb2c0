"""A table that is also a language model's head."""

from typing import Any

from mila import checks, dtypes, ops
from mila.graph import Tensor, Variable
from mila.graph.scope import scoped
from mila.layers.conversion import to_tensor
from mila.layers.core.embedding import Embedding
from mila.layers.layer import ConstraintLike, InitializerLike, RegularizerLike, Shape
from mila.layers.lora.adapter import Adapter
from mila.quantizers.forms import form_of

__all__ = ["ReversibleEmbedding"]


class ReversibleEmbedding(Embedding):
    """An `Embedding` that with `reverse=True` gives a logit for each id: (..., output_dim) -> (..., input_dim).

    That is the product with the transposed table, or without `tie_weights` with `reverse_embeddings`, which LoRA does
    not adapt. It is computed in `reverse_dtype`, and `logit_soft_cap` bounds it as `tanh(logits / cap) * cap`.
    """

    def __init__(
        self,
        input_dim: int,
        output_dim: int,
        tie_weights: bool = True,
        embeddings_initializer: InitializerLike = "uniform",
        embeddings_regularizer: RegularizerLike = None,
        embeddings_constraint: ConstraintLike = None,
        mask_zero: bool = False,
        reverse_dtype: dtypes.DTypeLike = None,
        logit_soft_cap: float | None = None,
        **kwargs: Any,
    ) -> None:
        self.tie_weights = tie_weights  # With `weights`, the base's constructor builds.
        of_table = embeddings_initializer, embeddings_regularizer, embeddings_constraint
        super().__init__(input_dim, output_dim, *of_table, mask_zero, **kwargs)
        self.reverse_dtype = None if reverse_dtype is None else dtypes.standardize(reverse_dtype)
        if logit_soft_cap is not None:
            checks.number(self, "logit_soft_cap", logit_soft_cap, "(0, inf)")
        self.logit_soft_cap = logit_soft_cap

    def build(self, input_shape: Shape | None = (None,)) -> None:
        super().build(input_shape)
        if not self.tie_weights:
            shape = self.output_dim, self.input_dim
            self.reverse_embeddings = self.add_weight(shape, self.embeddings_initializer, name="reverse_embeddings")

    def call(self, inputs: Tensor, reverse: bool = False) -> Tensor:
        if not reverse:
            vectors = super().call(inputs)
            if self.mask_zero:
                vectors._keras_mask = super().compute_mask(inputs)
            return vectors
        logits, cap = self.project(inputs), self.logit_soft_cap
        return logits if cap is None else ops.tanh(logits / cap) * cap

    def project(self, x: Tensor) -> Tensor:
        """The logits before `logit_soft_cap`."""
        dtype = self.reverse_dtype or self.compute_dtype
        with scoped(autocast=dtype):
            if self.tie_weights:
                return Adapter(self).form().transposed_product(to_tensor(x, dtype))
            return form_of(self.reverse_embeddings).product(to_tensor(x, dtype), None)

    def _other_kernels(self) -> dict[str, Variable]:
        return {} if self.tie_weights else {"reverse_embeddings": self.reverse_embeddings}

    def compute_mask(self, inputs: Tensor, mask: Tensor | None = None) -> Tensor | None:
        """That of the logits. Only `call` knows whether it got ids, so it gives their vectors their mask itself."""
        return mask
