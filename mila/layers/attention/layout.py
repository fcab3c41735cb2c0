"""Attention over any axes, as attention over one."""

import math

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

    def key_mask(self, mask: Tensor) -> Tensor:
        return self.sequences(as_dtype(mask, "bool"))[:, None, None]

    def attention_mask(self, mask: Tensor) -> Tensor:
        """To four axes. As in Keras, missing axes go just before those of the queries."""
        pair, split = 2 * len(self.axes), len(self.batch)
        shape = (*mask.shape[:-pair], *[1] * (split + 1 + pair - mask.ndim), *mask.shape[-pair:])
        mask = as_shape(as_dtype(mask, "bool"), shape)
        if (split, len(self.axes)) == (1, 1):
            return mask
        whole = ops.broadcast_to(mask, (*self.batch, shape[split], *self.queries, *self.keys))
        return as_shape(whole, (math.prod(self.batch), shape[split], math.prod(self.queries), math.prod(self.keys)))


def _moved(x: Tensor, source: list[int], destination: list[int]) -> Tensor:
    return x if source == destination else ops.moveaxis(x, source, destination)
