"""Tables of vectors, looked up by id."""

from collections.abc import Sequence
from typing import Any

from numpy.typing import ArrayLike

from mila import checks, dtypes, initializers, ops
from mila.backend.contracts.fused import ID_ADVICE
from mila.graph import Tensor, Variable, faults, primitives, rounding
from mila.graph.scope import scoped
from mila.layers.bindings import bound
from mila.layers.conversion import to_tensor
from mila.layers.layer import ConstraintLike, InitializerLike, Layer, RegularizerLike, Shape
from mila.layers.lora.adaptable import Matrix
from mila.layers.lora.adapter import Adapter
from mila.layers.quantization.quantizable import Quantizable
from mila.layers.weights import Weights
from mila.ops import fused
from mila.quantizers import QuantizationConfig
from mila.quantizers.forms import Scaled
from mila.quantizers.integers import Axes, Integers

__all__ = ["Embedding", "TokenAndPositionEmbedding"]


def _ids(owner: str, x: Tensor, count: int) -> Tensor:
    """Floats so large that their dtype skips whole numbers may have been rounded on their way, and are refused."""
    x = rounding.exact(x)
    if dtypes.is_float(x.dtype) and rounding.is_undone():
        first_doubtful = dtypes.first_ambiguous(x.dtype)
        if count > first_doubtful + 1:
            faults.require(
                ~(x >= first_doubtful),
                f"{owner} got the id <value> as a {x.dtype}, which rounds ids from {first_doubtful} on. "
                'Keep ids as integers, starting with `Input(..., dtype="int32")`.',
                x,
            )
    return primitives.as_ids(x)


class Embedding(Quantizable):
    """Looks up a vector for each id in `[0, input_dim)`: (...) -> (..., output_dim). Any other id raises.

    With `mask_zero`, id 0 is padding, which later layers skip. `weights` is a table to start from.
    """

    embeddings_initializer: InitializerLike
    embeddings = Matrix()
    _unstored_arguments = ("weights",)
    _gather = bound(primitives.gather)
    _scaled_columns = bound(fused.scaled_columns)

    def __init__(
        self,
        input_dim: int,
        output_dim: int,
        embeddings_initializer: InitializerLike = "uniform",
        embeddings_regularizer: RegularizerLike = None,
        embeddings_constraint: ConstraintLike = None,
        mask_zero: bool = False,
        weights: ArrayLike | Sequence[ArrayLike] | None = None,
        lora_rank: int | None = None,
        lora_alpha: float | None = None,
        **kwargs: Any,
    ) -> None:
        kwargs.pop("input_length", None)
        super().__init__(autocast=kwargs.pop("autocast", False), lora_rank=lora_rank, lora_alpha=lora_alpha, **kwargs)
        self.input_dim = checks.integer(self, "input_dim", input_dim)
        self.output_dim = checks.integer(self, "output_dim", output_dim)
        self._configure("embeddings", embeddings_initializer, embeddings_regularizer, embeddings_constraint)
        self.mask_zero = self.supports_masking = mask_zero
        if weights is not None:
            if self.quantization_mode:
                raise ValueError(f"{self._owner} takes `weights` only in floats. Make it so, and then call `quantize`.")
            self.build((None,))
            arrays: Sequence[Any] = weights if isinstance(weights, list | tuple) and len(weights) == 1 else [weights]
            Weights.of(self).assign(Adapter(self).others, arrays)

    def build(self, input_shape: Shape | None = (None,)) -> None:
        self.embeddings = self._add_configured("embeddings", (self.input_dim, self.output_dim))

    def build_from_config(self, config: dict[str, Any] | None) -> None:
        """It needs no shape, and `build()` stores none."""
        super().build_from_config(config)
        if config and not self.built:
            self.build(None)

    def call(self, inputs: Tensor) -> Tensor:
        ids = _ids(self._owner, inputs, self.input_dim)
        return Adapter(self).form(gather=self._gather).rows(ids, what="ids", advice=ID_ADVICE)

    def project(self, x: Tensor) -> Tensor:
        """The product with the transposed table, for a tied head: (..., output_dim) -> (..., input_dim)."""
        with scoped(autocast=self.compute_dtype):
            return Adapter(self).form().transposed_product(to_tensor(x, self.compute_dtype))

    def _scaled(self, integers: Integers) -> Scaled:
        return Scaled(integers, columns=self._scaled_columns)

    def _matrix_axes(self, config: QuantizationConfig) -> Axes:
        shape = Adapter(self).shape
        return Axes(shape, (1, 0), shape[1], shape[:1], is_table=True)

    def compute_mask(self, inputs: Tensor, mask: Tensor | None = None) -> Tensor | None:
        return ops.not_equal(inputs, 0) if self.mask_zero else None


class TokenAndPositionEmbedding(Layer):
    """The vector of each id plus that of its position: (B, T) -> (B, T, embedding_dim), for T up to `sequence_length`.

    With `mask_zero`, id 0 is padding, which later layers skip.
    """

    _encoder = bound(fused.encoder, "token_embeddings", "position_embeddings")

    def __init__(
        self,
        vocabulary_size: int,
        sequence_length: int,
        embedding_dim: int,
        embeddings_initializer: InitializerLike = "uniform",
        mask_zero: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(autocast=kwargs.pop("autocast", False), **kwargs)
        self.vocabulary_size = checks.integer(self, "vocabulary_size", vocabulary_size)
        self.sequence_length = checks.integer(self, "sequence_length", sequence_length)
        self.embedding_dim = checks.integer(self, "embedding_dim", embedding_dim)
        self.embeddings_initializer = initializers.get(embeddings_initializer)
        self.mask_zero = self.supports_masking = mask_zero

    def build(self, input_shape: Shape = (None, None)) -> None:
        self.token_embeddings = self._add_table("token_embeddings", self.vocabulary_size)
        self.position_embeddings = self._add_table("position_embeddings", self.sequence_length)

    def _add_table(self, name: str, rows: int) -> Variable:
        return self.add_weight((rows, self.embedding_dim), self.embeddings_initializer, name=name)

    def call(self, inputs: Tensor) -> Tensor:
        return self._encoder(_ids(self._owner, inputs, self.vocabulary_size))

    def compute_mask(self, inputs: Tensor, mask: Tensor | None = None) -> Tensor | None:
        return ops.not_equal(inputs, 0) if self.mask_zero else None
