"""Functions that make one function of another."""

import re
from collections.abc import Callable, Collection, Sequence
from functools import wraps
from typing import Any

from mila import dtypes, tree
from mila.graph import GradientTape, Variable
from mila.ops.control import vectorized_map
from mila.ops.core import convert_to_tensor, copy

__all__ = ["grad", "vectorize"]

_AXES = r"\((?:\w+(?:,\w+)*)?\)"


def grad(f: Callable[..., Any], argnums: int | Sequence[int] = 0) -> Callable[..., Any]:
    """A function that gives the gradient of the sum of `f` for the argument at `argnums`, or a tuple for several."""

    @wraps(f)
    def gradient(*args: Any, **kwargs: Any) -> Any:
        positions, given = tree.flatten(argnums), list(args)
        if not all(-len(args) <= i < len(args) for i in positions):
            raise ValueError(f"`grad` was asked for argnums={argnums}, but got {len(args)} positional arguments.")
        for i in positions:  # A copy is not the tensor that `f` may also get in another way.
            given[i] = tree.map_structure(lambda x: x if isinstance(x, Variable) else copy(x), args[i])
        sources = tuple(given[i] for i in positions)
        if others := {x.dtype for x in tree.flatten(sources)} - set(dtypes.FLOATS):
            raise TypeError(f"`grad` differentiates by floats, but got {min(others)}. Convert them with `ops.cast`.")
        with GradientTape() as tape:
            tape.watch(sources)
            y = f(*given, **kwargs)
        gradients = tape.gradient(y, sources, unconnected_gradients="zero")
        return gradients[0] if isinstance(argnums, int) else gradients

    return gradient


def vectorize(
    pyfunc: Callable[..., Any], *, excluded: Collection[int | str] | None = None, signature: str | None = None
) -> Callable[..., Any]:
    """A function that applies `pyfunc` to each element of its positional arguments, which broadcast.

    With a `signature` such as `"(m,n),(n)->(m)"`, `pyfunc` gets those last axes. It gets `excluded` arguments whole.
    """
    if not callable(pyfunc):
        raise ValueError(f"`vectorize` needs a function, but got {pyfunc!r}.")
    cores = None if signature is None else _core_axes(signature)

    @wraps(pyfunc)
    def vectorized(*args: Any, **kwargs: Any) -> Any:
        if not set(kwargs) <= set(excluded or ()):
            raise TypeError(f"A vectorized function takes by keyword only what is `excluded`, but got {list(kwargs)}.")
        positions = [i for i in range(len(args)) if i not in (excluded or ())]
        tensors = {i: convert_to_tensor(args[i]) for i in positions}
        ranks = [0] * len(positions) if cores is None else _core_ranks(cores, [x.shape for x in tensors.values()])

        def function(given: dict[int, Any]) -> Any:
            return pyfunc(*(given.get(i, x) for i, x in enumerate(args)), **kwargs)

        return _over_leading_axes(function, tensors, dict(zip(positions, ranks, strict=True)))

    return vectorized


def _core_axes(signature: str) -> list[list[str]]:
    """The names of the last axes of each argument."""
    side = rf"{_AXES}(?:,{_AXES})*"
    match = re.fullmatch(rf"({side})->{side}", signature.replace(" ", ""))
    if not match:
        raise ValueError(f"`vectorize` needs a signature like '(m,n),(n)->(m)', but got {signature!r}.")
    return [re.findall(r"\w+", axes) for axes in re.findall(_AXES, match[1])]


def _core_ranks(cores: list[list[str]], shapes: list[tuple[int | None, ...]]) -> list[int]:
    lengths: dict[str, int] = {}

    def fits(names: list[str], shape: tuple[int | None, ...]) -> bool:
        named = zip(reversed(names), reversed(shape), strict=False)
        return len(names) <= len(shape) and all(n is None or lengths.setdefault(name, n) == n for name, n in named)

    if len(cores) != len(shapes) or not all(map(fits, cores, shapes)):
        raise ValueError(f"A vectorized function needs arguments that end in the axes {cores}, but got {shapes}.")
    return list(map(len, cores))


def _over_leading_axes(function: Callable[..., Any], tensors: dict[int, Any], ranks: dict[int, int]) -> Any:
    """Maps the outermost axis over the tensors that have it. The others stay as they are for all of its slices."""
    depth = max((x.ndim - ranks[i] for i, x in tensors.items()), default=0)
    if not depth:
        return function(tensors)
    outermost = {i: x for i, x in tensors.items() if x.ndim - ranks[i] == depth}
    mapped = {i: x for i, x in outermost.items() if x.shape[0] != 1} or outermost
    if len({x.shape[0] for x in mapped.values()} - {None}) > 1:
        raise ValueError(f"A vectorized function cannot broadcast shapes {[x.shape for x in mapped.values()]}.")
    shared = tensors | {i: x[0] for i, x in outermost.items() if i not in mapped}

    def of_slices(slices: list[Any]) -> Any:
        return _over_leading_axes(function, shared | dict(zip(mapped, slices, strict=True)), ranks)

    return vectorized_map(of_slices, list(mapped.values()))
