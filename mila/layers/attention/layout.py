"""Attention over any axes, as attention over one."""

import math
from string import ascii_lowercase

from mila import ops
from mila.graph import Tensor, as_dtype, as_shape
from mila.layers.layer import Shape


class Layout:
    """Folds inputs of any rank to (B, T, ...): the attention axes become T, and the others join the batch."""

    def __init__(self, owner: str, axes: tuple[int, ...] | None, query: Shape, key: Shape, value: Shape) -> None:
        self.rank = len(query) - 1
        axes = tuple(range(1, self.rank)) if axes is None else axes
        self.axes = [axis + len(query) if axis < 0 else axis for axis in axes]
        self.others = [axis for axis in range(self.rank) if axis not in self.axes]
        if (
            len(query) != len(key)
            or key[:-1] != value[:-1]
            or len(self.axes) + len(self.others) != self.rank
            or any(query[axis] != key[axis] for axis in self.others)
        ):
            raise ValueError(
                f"{owner} expected a query (B, T, C), a key (B, S, C') and a value (B, S, C''), with T and S on the "
                f"axes {axes}, but got shapes {query}, {key} and {value}."
            )
        self.batch = tuple(query[axis] for axis in self.others)
        self.queries, self.keys = (tuple(shape[axis] for axis in self.axes) for shape in (query, key))

    def sequences(self, x: Tensor) -> Tensor:
        x = _moved(x, self.others + self.axes, list(range(self.rank)))
        split = len(self.others)
        return as_shape(x, (math.prod(x.shape[:split]), math.prod(x.shape[split : self.rank]), *x.shape[self.rank :]))

    def restored(self, x: Tensor) -> Tensor:
        x = as_shape(x, self.batch + self.queries + x.shape[2:])
        return _moved(x, list(range(self.rank)), self.others + self.axes)

    def scores(self, scores: Tensor) -> Tensor:
        return as_shape(scores, (*self.batch, scores.shape[1], *self.queries, *self.keys))

    def folded_scores(self, scores: Tensor) -> Tensor:
        heads = scores.shape[len(self.batch)]
        return as_shape(scores, (math.prod(self.batch), heads, math.prod(self.queries), math.prod(self.keys)))

    def query_mask(self, mask: Tensor) -> Tensor:
        return self.sequences(as_dtype(mask, "bool"))[:, None, :, None]

    def key_mask(self, mask: Tensor) -> Tensor:
        return self.sequences(as_dtype(mask, "bool"))[:, None, None]

    def attention_mask(self, mask: Tensor) -> Tensor:
        """To four axes. As in Keras, missing axes go just before those of the queries."""
        pair, split = 2 * len(self.axes), len(self.batch)
        shape = (*mask.shape[:-pair], *[1] * (split + 1 + pair - mask.ndim), *mask.shape[-pair:])
        mask = as_shape(as_dtype(mask, "bool"), shape)
        if self.rank == 2 and split == 1:
            return mask
        return self.folded_scores(ops.broadcast_to(mask, (*self.batch, shape[split], *self.queries, *self.keys)))

    def restored_mask(self, mask: Tensor | None) -> Tensor | None:
        """From four axes to those of the scores. One for a plain sequence has no axis for heads that are alike."""
        if mask is None:
            return None
        if self.rank == 2 and len(self.batch) == 1:
            return mask[:, 0] if mask.shape[1] == 1 else mask
        whole = math.prod(self.batch), mask.shape[1], math.prod(self.queries), math.prod(self.keys)
        return self.scores(ops.broadcast_to(mask, whole))

    def equations(self) -> tuple[str, str]:
        """For `einsum`: from keys and queries in heads to scores, and from scores and values to the heads' outputs."""
        queries = ascii_lowercase[: self.rank]
        keys = "".join(letter.upper() if axis in self.axes else letter for axis, letter in enumerate(queries))
        batch, attending = ("".join(queries[axis] for axis in axes) for axes in (self.others, self.axes))
        scores = f"{batch}y{attending}{attending.upper()}"
        return f"{keys}yz,{queries}yz->{scores}", f"{scores},{keys}yz->{queries}yz"


def _moved(x: Tensor, source: list[int], destination: list[int]) -> Tensor:
    return x if source == destination else ops.moveaxis(x, source, destination)
