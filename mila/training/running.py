"""Hands a batch from the host to a function, as a program or op by op."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from mila import dtypes, ops, tree
from mila.backend.core import DeviceContext, Spec
from mila.backend.policy import device
from mila.compiler.function import Compiled, Function
from mila.graph import Readable
from mila.graph.text import is_text

T = TypeVar("T")


def prepare(function: Function, data: Any, *settings: Any) -> tuple[Compiled, list[Any]]:
    """The program for a batch, and its inputs. Their dtypes are settled: given as arrays, int64 would be narrowed."""
    compiled, inputs = function.prepare(specs_of(data), *settings)
    arrays = [leaf for leaf in tree.flatten(data) if leaf is not None and not is_text(leaf)]
    return compiled, [*arrays, *inputs[len(arrays) :]]


def eagerly(context: DeviceContext, function: Callable[[Any], T], data: Any) -> T:
    with context.lock, device(context.name):
        return function(tree.map_structure(_tensor, data))


def specs_of(data: Any) -> Any:
    return tree.map_structure(_spec, data)


def to_host(nested: Any) -> Any:
    return tree.map_structure(lambda x: x.numpy() if isinstance(x, Readable) else x, nested)


def _spec(leaf: Any) -> Any:
    if isinstance(leaf, np.ndarray) and not is_text(leaf):
        return Spec(leaf.shape, dtypes.standardize(leaf.dtype))
    return leaf


def _tensor(leaf: Any) -> Any:
    return leaf if leaf is None or is_text(leaf) else ops.convert_to_tensor(leaf, leaf.dtype)
