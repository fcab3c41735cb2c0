"""What a file may ask of the machine that opens it."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from mila import tree
from mila.graph import Node
from mila.graph.scope import scope, scoped
from mila.registry import allowance

MIB = 2**20

CONFIG_BYTES = 256 * MIB
CONFIG_DEPTH = 128
_SLACK = 64 * MIB
_EXPANSION = 100
_STEPS = 200_000
_LARGEST_SIZE = 2**26
_NAMES_A_SIZE = re.compile(r"shape|(?<!vocabulary_)size|height|width|length|num(?!_bins)|repeats|sections|^[nNMk]$")


def check_expansion(declared: int, stored: int) -> None:
    """Refuses contents that are far larger than the file, as no compression of real weights makes them."""
    if declared > _SLACK + _EXPANSION * stored:
        raise ValueError(
            f"It declares {declared:,} bytes of data but holds only {stored:,}. "
            f"The limit is {_SLACK // MIB} MiB plus {_EXPANSION} times the file's size."
        )


def variable_allowance(array_bytes: int, code_bytes: int = 0) -> int:
    """The bytes that a model's variables and tables may take, if its file has this many in arrays.

    Some of those may be codes. Their floats are never made, but are asked for.
    """
    return _SLACK + 4 * array_bytes + 16 * code_bytes


def check_sizes(settings: dict[str, Any]) -> None:
    """Of a built-in layer or op. No one step can then take long before it is charged."""
    sized = {name: x for name, x in settings.items() if _NAMES_A_SIZE.search(name) and not isinstance(x, dict)}
    for name, value in sized.items():
        for size in tree.flatten(value):
            if isinstance(size, int | float) and abs(size) > _LARGEST_SIZE:
                raise ValueError(f"The config has a `{name}` of {size:,}. The limit for a size is {_LARGEST_SIZE:,}.")


@contextmanager
def limiting_steps(config_bytes: int, array_bytes: int = 0) -> Iterator[None]:
    """Limits the work of making a model, such as the ops that an unrolled recurrent layer traces."""

    def charge(node: Node) -> None:
        allowance.spend(len(node.outputs), node.owner or node.op.name)

    with allowance.STEPS.of(_STEPS + config_bytes + 8 * array_bytes), scoped(observers=(*scope.observers, charge)):
        yield
