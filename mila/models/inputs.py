"""Matches what a model is called on to the `Input`s that it declares."""

from typing import Any

import numpy as np

from mila import dtypes, tree
from mila.graph import Tensor, Variable, as_dtype, as_shape, faults, rounding
from mila.graph.arrays import numbers
from mila.graph.text import as_array, is_text, only_strings
from mila.layers import InputLayer
from mila.layers.conversion import keeping_mask, stacked, to_tensor
from mila.layers.input_spec import fits
from mila.layers.symbolic import known_shape
from mila.models.graph import LayerGraph


def matched(owner: str, graph: LayerGraph, given: Any) -> list[Any]:
    """One tensor for each input, in the graph's order. A dict may name inputs by their keys or by their names."""
    sources = list(graph.sources.values())
    if isinstance(given, dict):
        values = _by_name(owner, graph, given)
    elif len(sources) == 1:
        values = tree.flatten(stacked(given))
    else:
        values = tree.flatten([stacked(item) for item in given] if tree.is_nested(given) else given)
    if len(values) != len(sources):
        raise _miscount(owner, sources, len(values))
    tensors = [_conformed(owner, source, value) for source, value in zip(sources, values, strict=True)]
    for source, x in zip(sources, tensors, strict=True):
        if isinstance(x, Tensor) and not fits(known_shape(x)[1:], source.batch_shape[1:]):
            raise _misfit(owner, source, x)
    return tensors


def in_sorted_order(graph: LayerGraph, given: Any) -> Any:
    """A list for a dict of inputs has the order of their definition, but the graph has that of their keys."""
    if not isinstance(given, list | tuple) or len(graph.sources) == 1:
        return given
    values = tree.flatten([stacked(item) for item in given])
    if len(values) != len(graph.sources):
        return given
    by_input = dict(zip(graph.defined_inputs, values, strict=True))
    return [by_input[x] for x in graph.sources]


def only_input(owner: str, source: InputLayer, given: Any) -> Any:
    """`matched` for a stack, which leaves it to its first layer to check the sizes."""
    if isinstance(given, dict) and source.name in given:
        return _conformed(owner, source, given[source.name])
    values = tree.flatten(stacked(given)) or [None]
    if len(values) > 1:
        raise _miscount(owner, [source], len(values))
    return _conformed(owner, source, values[0])


def _miscount(owner: str, sources: list[InputLayer], count: int) -> ValueError:
    names = ", ".join(f"'{source.name}'" for source in sources)
    return ValueError(
        f"{owner} expected {len(sources)} input(s), {names}, but got {count}. Pass one array for each, and join a list "
        "of samples with `numpy.stack`."
    )


def one_column_each(graph: LayerGraph) -> dict[str, bool]:
    """If each input takes one value a sample, their names, and whether they are required."""
    named = _named(graph)
    if any(tree.is_nested(x) or x.shape[1:] not in ((), (1,)) for x in named.values()):
        return {}
    return {name: not graph.sources[x].optional for name, x in named.items()}


def _named(graph: LayerGraph) -> dict[str, Any]:
    return graph.inputs if isinstance(graph.inputs, dict) else {source.name: x for x, source in graph.sources.items()}


def _by_name(owner: str, graph: LayerGraph, given: dict[str, Any]) -> list[Any]:
    by_key, wanted = isinstance(graph.inputs, dict), _named(graph)
    for key, x in wanted.items():
        if key not in given and not all(graph.sources[leaf].optional for leaf in tree.flatten(x)):
            raise ValueError(f"{owner} expected the inputs {list(wanted)}, but got {list(given)}. '{key}' is missing.")
    values = {key: given.get(key) if tree.is_nested(x) else _one(given.get(key)) for key, x in wanted.items()}
    return tree.flatten(values if by_key else list(values.values()))


def _one(value: Any) -> Any:
    return as_array(value) if isinstance(value, list | tuple) else value


def _conformed(owner: str, source: InputLayer, value: Any) -> Any:
    """`value` in the input's dtype and rank. A last axis of size 1 may be missing or extra, as in Keras."""
    if value is None:
        if not source.optional:
            raise ValueError(f"{owner} got None for its input '{source.name}', which is not optional.")
        return None
    x = _strings(owner, source, value) if source.dtype == "string" else _converted(owner, source, value)
    wanted = source.batch_shape
    if x.ndim == len(wanted) + 1 and x.shape[-1] == 1:
        return _reshaped(x, x.shape[:-1])
    if x.ndim == len(wanted) - 1 and wanted[-1] == 1:
        return _reshaped(x, (*x.shape, 1))
    if x.ndim != len(wanted):
        raise _misfit(owner, source, x)
    return x


def _reshaped(x: Any, shape: tuple[int, ...]) -> Any:
    return keeping_mask(x, as_shape(x, shape)) if isinstance(x, Tensor) else x.reshape(shape)


def _strings(owner: str, source: InputLayer, value: Any) -> Any:
    if isinstance(value, Tensor | Variable):
        raise ValueError(
            f"{owner} expected strings for its input '{source.name}', but got {value.dtype}. "
            "Convert the data with `astype(str)`, or give the `Input` another `dtype`."
        )
    strings = only_strings(f"The input '{source.name}' of {owner}", value)
    return strings if strings.ndim else strings.reshape((1,))


def _converted(owner: str, source: InputLayer, value: Any) -> Tensor:
    """Integers must hold the values. A 16-bit tensor is not widened, since the next layer would narrow it again."""
    if is_text(value):
        raise ValueError(
            f"{owner} expected numbers for its input '{source.name}', but got text. Give the `Input` "
            "dtype='string', and pass it to `TextVectorization`, `StringLookup` or `Hashing`."
        )
    if not dtypes.is_integer(source.dtype):
        narrow = isinstance(value, Tensor) and value.dtype in dtypes.HALVES and source.dtype == "float32"
        return to_tensor(value, None if narrow else source.dtype)
    message = (
        f"{owner} got <value> for its input '{source.name}', which {source.dtype} cannot hold. "
        "Give the `Input` a `dtype` that can, or round the data."
    )
    if not isinstance(value, Tensor | Variable):
        array = numbers(value)
        with np.errstate(invalid="ignore"):
            whole = array.astype(source.dtype, copy=False)
        if whole is not array and (changed := array[whole != array]).size:
            raise ValueError(message.replace("<value>", str(changed[0])))
        return Tensor.of(whole)
    given = to_tensor(value, None)
    if given.dtype == source.dtype:
        return given
    exact = rounding.exact(given)
    x = as_dtype(exact, source.dtype)
    if not np.can_cast(dtypes.NUMPY[exact.dtype], source.dtype):
        faults.require(x == exact, message, exact)
    return keeping_mask(given, x)


def _misfit(owner: str, source: InputLayer, x: Tensor) -> ValueError:
    advice = "Reshape the data, or change the `Input`."
    if fits(x.shape, source.batch_shape[1:]):
        advice = "For a single sample, pass `x[None]`. A dataset must give whole batches."
    return ValueError(f"{owner} expected shape {source.batch_shape} for '{source.name}', but got {x.shape}. {advice}")
