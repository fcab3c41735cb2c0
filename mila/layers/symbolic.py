"""The functional API's stand-ins, and the record of the calls that made them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import Any, TypeAlias

from mila import dtypes, naming, tree
from mila.backend.buffer import Spec
from mila.graph.operators import PUBLIC_OPS, Symbolic
from mila.graph.tensor import Tensor
from mila.graph.trace import Trace

Shape: TypeAlias = tuple[Any, ...]
"""Sizes, with None for an axis that is not known until the layer is called."""

STAND_IN_SIZES = (96, 192, 12, 6, 2, 3, 768, 1536)
"""Tried in turn for unknown axes: a position table may need a short one, and a stack of poolings a long one."""


class KerasTensor(Symbolic):
    """Stands for a tensor while a functional model is put together. It has a shape and a dtype, but no value."""

    _call: Call | None = None
    _mask_like: KerasTensor | None = None

    def __init__(self, shape: Sequence[int | None], dtype: dtypes.DTypeLike = "float32", name: str | None = None):
        self.shape: Shape = tuple(None if size is None else int(size) for size in shape)
        self.dtype = "string" if dtype in ("string", "str", str) else dtypes.standardize(dtype)
        self.name = name or naming.unique("keras_tensor")

    @property
    def _keras_mask(self) -> Any:
        return None if self._mask_like is None else RecordedOp("mask_of").record((self,), {})

    def record_op(self, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return RecordedOp(name).record(args, kwargs)

    def __bool__(self) -> bool:
        raise self._has_no_value()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        raise self._has_no_value()

    def _has_no_value(self) -> TypeError:
        return TypeError(f"{self} has no value. Pass it only to layers and to the functions of `mila.ops`.")

    def __getstate__(self) -> dict[str, Any]:
        """Leaves out its history, so that pickling does not recurse through a model. Its `Call` restores that."""
        return {**vars(self), "_call": None}

    def __repr__(self) -> str:
        return f"<KerasTensor shape={self.shape}, dtype={self.dtype}, name={self.name}>"


def symbols_in(structure: Any) -> list[KerasTensor]:
    return [leaf for leaf in tree.flatten(structure) if isinstance(leaf, KerasTensor)]


def renewed(x: Any) -> Any:
    """A symbol like `x` that no call has given yet."""
    if not isinstance(x, KerasTensor) or x._call is None:
        return x
    symbol = KerasTensor(x.shape, x.dtype)
    symbol._mask_like = x._mask_like
    return symbol


class Call:
    """One use of a layer or an op on symbolic tensors: a node of the functional graph."""

    def __init__(self, operation: Any, args: tuple[Any, ...], kwargs: dict[str, Any], outputs: Any) -> None:
        self.operation = operation
        self.args, self.kwargs, self.outputs = tree.map_structure(lambda leaf: leaf, (args, kwargs, outputs))
        self.inputs = symbols_in((args, kwargs))
        self._link()

    def _link(self) -> None:
        vars(self.operation)["_calls"] = (*self.operation._calls, self)
        for output in symbols_in(self.outputs):
            output._call = self

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._link()


class RecordedOp:
    """A function of `mila.ops`, as a step of a functional model."""

    _calls: tuple[Call, ...] = ()

    def __init__(self, op: str, name: str | None = None) -> None:
        self.op = op
        self.name = name or naming.unique(op)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if symbols_in((args, kwargs)):
            return self.record(args, kwargs)
        return args[0]._keras_mask if self.op == "mask_of" else PUBLIC_OPS[self.op](*args, **kwargs)

    def record(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        outputs = infer(self, args, kwargs)
        Call(self, args, kwargs, outputs)
        return outputs

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_calls": ()}


class Unknown(int):
    """The stand-in size of an unknown axis. Where a shape carries it along, `build` sees None."""

    def __repr__(self) -> str:
        return "None"

    def __str__(self) -> str:
        return f"{int(self)} (a stand-in for a size that `Input` leaves as None)"


def known_shape(x: Any) -> Shape:
    return tuple(None if isinstance(size, Unknown) else size for size in x.shape)


def infer(function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    """New symbols for the results of `function`, traced at two stand-in sizes. An axis that differs is unknown."""
    results = [result for _, result in islice(_traces(function, args, kwargs), 2)]
    first, last = results[0], results[-1]
    if tree.outline(first) != tree.outline(last):
        raise ValueError("The number of results depends on the size of an unknown axis. Give that size to `Input`.")
    return tree.map_structure(_generalized, first, last)


def first_trace(function: Callable[..., Any], args: Any, kwargs: Any) -> tuple[Trace, Any]:
    return next(_traces(function, args, kwargs))


def _traces(function: Callable[..., Any], args: Any, kwargs: Any) -> Iterator[tuple[Trace, Any]]:
    """A trace and its result for each size that works. If none does, raises the error of the one that got farthest."""
    errors, worked = [], False
    for batch, other in _stand_in_sizes(symbols_in((args, kwargs))):
        trace = Trace()
        try:
            result = _trace_at(trace, function, (args, kwargs), batch, other)
        except Exception as error:
            errors.append((len(trace.nodes), error))
        else:
            worked = True
            yield trace, result
    if not worked:
        raise max(errors, key=lambda failure: failure[0])[1]


def _stand_in_sizes(symbols: list[KerasTensor]) -> Iterator[tuple[int, int]]:
    """Sizes for the batch axis and for other unknown axes. An unknown one may have to match one that is known."""
    if not any(None in symbol.shape for symbol in symbols):
        yield 1, 1
        return
    yield from ((size, size) for size in STAND_IN_SIZES)
    known = sorted({size for symbol in symbols for size in symbol.shape if size}, reverse=True)
    yield from ((batch, size) for size in known for batch in STAND_IN_SIZES[:2])
    yield from ((size, other) for size in known for other in STAND_IN_SIZES[:2])


def _trace_at(trace: Trace, function: Callable[..., Any], arguments: Any, batch: int, other: int) -> Any:
    """Traces `function` with a stand-in for each symbol."""
    stand_ins: dict[KerasTensor, Tensor] = {}

    def stand_in(x: Any) -> Any:
        if not isinstance(x, KerasTensor):
            return x
        if x not in stand_ins:
            if x.dtype == "string":
                raise ValueError(f"Expected numbers, but got the text input {x}. Start with `TextVectorization`.")
            shape = (Unknown(other if axis else batch) if size is None else size for axis, size in enumerate(x.shape))
            stand_ins[x] = trace.input(Spec(tuple(shape), x.dtype))
            stand_ins[x]._keras_mask = stand_in(x._mask_like)
        return stand_ins[x]

    with trace.active():
        args, kwargs = tree.map_structure(stand_in, arguments)
        return function(*args, **kwargs)


def _generalized(a: Any, b: Any) -> Any:
    if not hasattr(a, "shape"):
        return None if isinstance(a, int) and a != b else a
    if len(a.shape) != len(b.shape):
        raise ValueError("The rank of a result depends on the size of an unknown axis. Give that size to `Input`.")
    symbol = KerasTensor([m if m == n else None for m, n in zip(a.shape, b.shape, strict=True)], a.dtype)
    if isinstance(getattr(a, "_keras_mask", None), Tensor):
        masks = (Spec(x._keras_mask.shape, x._keras_mask.dtype) for x in (a, b))
        symbol._mask_like = _generalized(*masks)
    return symbol
