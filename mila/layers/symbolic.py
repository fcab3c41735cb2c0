"""The functional API's symbols, the record of the calls that made them, and the traces that find their shapes."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any, TypeAlias

from mila import dtypes, naming, tree
from mila.ambient import setting
from mila.backend.core import Spec
from mila.graph import PUBLIC_OPS, Size, Tensor, Trace
from mila.graph.operators import Number, Symbolic
from mila.graph.scope import scope, scoped
from mila.graph.sites import Place
from mila.graph.survey import Survey
from mila.graph.tensor import NoValueError
from mila.graph.text import Text
from mila.graph.trace import traced
from mila.layers import parts
from mila.ops.channels import stating_data_format

Shape: TypeAlias = tuple[Any, ...]
"""Sizes, with None for an axis that is not known until the layer is called."""

_STARTING_SIZES = (96, 192, 12, 6, 2, 3, 768, 1536)
"""The first two serve, unless a function fails for a reason that its formulas do not show, as inside NumPy."""
_SHORT = 2
"""Shows a bound that no formula does, as in `min(int(length), 20)`."""
_MOST_TRACES = 100
_NEEDS_VALUES = (
    "A layer's `call` is traced to find the shape of its output, and a tensor has no value then, so Python cannot "
    "branch on it or convert it. Use `ops.where` or `ops.cond`. Or give the layer a `compute_output_shape` method, and "
    "compile with `run_eagerly=True`."
)

RECORDERS: dict[str, Callable[..., Any]] = {}
"""For the ops that take functions. Recording those takes models, so `mila.models` fills this in."""
_noted: ContextVar[list[Call] | None] = ContextVar("the calls of a function that runs on symbols", default=None)


class KerasTensor(Symbolic):
    """Stands for a tensor while a functional model is put together. It has a shape and a dtype, but no value."""

    made_by: Call | None = None
    mask_like: KerasTensor | None = None

    def __init__(self, shape: Sequence[int | None], dtype: dtypes.DTypeLike = "float32", name: str | None = None):
        self.shape: Shape = tuple(None if size is None else int(size) for size in shape)
        self.dtype = "string" if dtype in ("string", "str", str) else dtypes.standardize(dtype)
        self.name = name or naming.unique("keras_tensor")

    @property
    def _keras_mask(self) -> Any:
        return None if self.mask_like is None else RecordedOp("mask_of").record((self,), {})

    def record_op(self, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if name in RECORDERS:
            return RECORDERS[name](*args, **kwargs)
        return RecordedOp(name).record(*stating_data_format(name, args, kwargs))

    def __bool__(self) -> bool:
        raise self._has_no_value()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Tensor:
        raise self._has_no_value()

    def _has_no_value(self) -> TypeError:
        return TypeError(f"{self} has no value. Pass it only to layers and to the functions of `mila.ops`.")

    def __getstate__(self) -> dict[str, Any]:
        """Leaves out its history, so that pickling does not recurse through a model. Its `Call` restores that."""
        return {**vars(self), "made_by": None}

    def __repr__(self) -> str:
        return f"<KerasTensor shape={self.shape}, dtype={self.dtype}, name={self.name}>"


def symbols_in(structure: Any) -> list[KerasTensor]:
    return [leaf for leaf in tree.flatten(structure) if isinstance(leaf, KerasTensor)]


def one_or_list(structure: Any) -> KerasTensor | list[KerasTensor]:
    symbols = symbols_in(structure)
    return symbols[0] if len(symbols) == 1 else symbols


def renewed(x: Any) -> Any:
    """A symbol like `x` that no call has given yet."""
    if not isinstance(x, KerasTensor) or x.made_by is None:
        return x
    symbol = KerasTensor(x.shape, x.dtype)
    symbol.mask_like = x.mask_like
    return symbol


class Call:
    """One use of a layer or an op on symbolic tensors: a node of the functional graph."""

    places: tuple[Place, ...] = ()
    """In the `remat` functions that it was made in."""

    def __init__(self, operation: Any, args: tuple[Any, ...], kwargs: dict[str, Any], outputs: Any) -> None:
        if any(isinstance(leaf, Number) for leaf in tree.flatten((args, kwargs))):
            raise TypeError("A layer may need the value of a loop's index.")
        self.operation = operation
        # The containers are copied, since the caller may go on to change them.
        self.args, self.kwargs, self.outputs = tree.map_structure(lambda leaf: leaf, (args, kwargs, outputs))
        self.inputs = symbols_in((args, kwargs))
        self.places = scope.site.places
        self._link()
        if (noted := _noted.get()) is not None:
            noted.append(self)

    def _link(self) -> None:
        Uses.of(self.operation).calls += (self,)
        for output in symbols_in(self.outputs):
            output.made_by = self

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._link()


@contextmanager
def noting_calls() -> Iterator[list[Call]]:
    """Those that are made in the block, but not in another such block within it."""
    calls: list[Call] = []
    with setting(_noted, calls):
        yield calls


class Uses(parts.Part):
    """The calls of a layer or an op. When a graph is unpickled, they enter themselves again."""

    is_copied = False
    calls: tuple[Call, ...] = ()

    @property
    def first(self) -> Call:
        if not self.calls:
            owner = naming.owner(self.layer)
            raise AttributeError(f"{owner} has no symbolic input or output. Call it on a `mila.Input` first.")
        return self.calls[0]


class RecordedOp:
    """A function of `mila.ops`, as a step of a functional model."""

    def __init__(self, op: str, name: str | None = None) -> None:
        self.op = op
        self.name = name or naming.unique(op)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if symbols_in((args, kwargs)):
            return self.record(args, kwargs)
        return args[0]._keras_mask if self.op == "mask_of" else PUBLIC_OPS[self.op](*args, **kwargs)

    def record(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        args, kwargs = tree.map_structure(lambda x: _symbol_of(x) if isinstance(x, Number) else x, (args, kwargs))
        outputs = infer(self, args, kwargs)
        if outputs is None and self.op == "mask_of":  # In a copy of an inner model, whose `Input`s have no masks.
            outputs = KerasTensor(args[0].shape[:-1], "bool")
        Call(self, args, kwargs, outputs)
        return outputs

    def __getstate__(self) -> dict[str, Any]:
        return parts.copied(vars(self))


def _symbol_of(number: Number) -> Any:
    if dtypes.is_float(number.dtype):
        raise TypeError("A symbol cannot take the dtype of the tensors that it meets, as a Python float does.")
    return number.exact if number.exact.dtype == number.dtype else number.exact.astype(number.dtype)


def known_shape(x: Any) -> Shape:
    """What `build` sees: None for each size that follows an unknown axis."""
    return tuple(map(_known_size, x.shape))


def _known_size(size: int | None) -> int | None:
    if not isinstance(size, Size):
        return size
    return int(size) if size.has_settled else None


def infer(function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    """New symbols for the results of `function`, traced at several stand-in sizes. An axis that differs is unknown."""
    survey = _surveyed(function, args, kwargs, samples=2)
    first, *others = (result for _, (_, result) in survey.samples)
    if others and _form(first) != _form(others[0]):
        raise ValueError(
            "The number or rank of the results depends on the size of an unknown axis. Give that size to `Input`."
        )
    if survey.formulas.axes:
        survey.vary()
        if any(None in symbol.shape[1:] for symbol in symbols_in((args, kwargs))):
            survey.near((_SHORT, _SHORT))
    # Only ordinary sizes decide the form, since `squeeze` also drops what happens to be 1 at an extreme one.
    results = [result for _, (_, result) in survey.samples if _form(result) == _form(first)]
    return tree.map_structure(_generalized, *results)


def first_trace(function: Callable[..., Any], args: Any, kwargs: Any) -> tuple[Trace, Any]:
    """One trace of `function` at stand-in sizes that work, and its result."""
    return _surveyed(function, args, kwargs, samples=1).samples[0].result


def _surveyed(function: Callable[..., Any], args: Any, kwargs: Any, samples: int) -> Survey[tuple[Trace, Any]]:
    """With so many traces, if it can get them. If none works, raises the error of the one that got farthest."""
    failures: list[tuple[int, Exception]] = []

    def attempt(sizes: list[Size], trace: Trace) -> Any:
        try:
            with scoped(share=None):  # What it assigns is no change for the ranks to pool.
                return _trace_at(trace, function, (args, kwargs), sizes)
        except Exception as error:
            failures.append((len(trace.nodes), error))
            raise

    symbols = symbols_in((args, kwargs))
    has_unknown_sizes = any(None in symbol.shape or symbol.dtype == "string" for symbol in symbols)
    axes = 2 if has_unknown_sizes else 0  # One stand-in size for batch axes, and one for all others.
    survey = Survey(lambda sizes: traced(partial(attempt, sizes)), axes, _MOST_TRACES)
    for point in _starting_points(symbols):
        if survey.near(point[:axes]) and len(survey.samples) == samples:
            break
    if not survey.samples:
        raise max(failures, key=lambda failure: failure[0])[1]
    return survey


def _starting_points(symbols: list[KerasTensor]) -> Iterator[tuple[int, int]]:
    """Sizes for the batch axis and for other unknown axes. An unknown one may have to match one that is known."""
    yield from ((size, size) for size in _STARTING_SIZES)
    known = sorted({size for symbol in symbols for size in symbol.shape if size}, reverse=True)
    yield from ((batch, size) for size in known for batch in _STARTING_SIZES[:2])
    yield from ((size, other) for size in known for other in _STARTING_SIZES[:2])


def _trace_at(trace: Trace, function: Callable[..., Any], arguments: Any, sizes: list[Size]) -> Any:
    """Traces `function` with a stand-in for each symbol. `sizes` are for batch axes and for other unknown ones."""
    stand_ins: dict[KerasTensor, Any] = {}

    def stand_in(x: Any) -> Any:
        if not isinstance(x, KerasTensor):
            return x
        if x not in stand_ins:
            shape = tuple(sizes[min(axis, 1)] if size is None else size for axis, size in enumerate(x.shape))
            if x.dtype == "string":
                stand_ins[x] = Text(shape, trace, unknown_length=sizes[1])
            else:
                stand_ins[x] = trace.input(Spec(shape, x.dtype))
                stand_ins[x]._keras_mask = stand_in(x.mask_like)
        return stand_ins[x]

    args, kwargs = tree.map_structure(stand_in, arguments)
    try:
        return function(*args, **kwargs)
    except NoValueError as error:
        raise TypeError(_NEEDS_VALUES) from error


def _form(result: Any) -> tuple[Any, list[int]]:
    """Its nesting, and the ranks of its tensors."""
    return tree.outline(result), [len(x.shape) for x in tree.flatten(result) if hasattr(x, "shape")]


def _generalized(first: Any, *others: Any) -> Any:
    """One symbol for what several traces gave in the same place."""
    if not hasattr(first, "shape"):
        return _common(first, *others) if isinstance(first, int) else first
    symbol = KerasTensor(list(map(_common, first.shape, *(x.shape for x in others))), first.dtype)
    if isinstance(getattr(first, "_keras_mask", None), Tensor):
        masks = (getattr(x, "_keras_mask", None) for x in (first, *others))
        symbol.mask_like = _generalized(*(mask.spec for mask in masks if isinstance(mask, Tensor)))
    return symbol


def _common(first: int, *others: int) -> int | None:
    if any(other != first for other in others):
        return None
    return int(first) if isinstance(first, Size) else first
