"""Tells whether two traces came out the same."""

import hashlib
from collections.abc import Sequence

from mila.graph import Node, Tensor
from mila.graph.control.nodes import all_nodes


def fingerprint(nodes: Sequence[Node], results: Sequence[Tensor]) -> bytes:
    numbers: dict[Tensor, int] = {}

    def name(x: Tensor) -> object:
        if x.trace is None:
            return x.spec, hashlib.sha256(x.numpy().tobytes()).digest()
        return x.spec, numbers.setdefault(x, len(numbers)), id(x.variable)

    digest = hashlib.sha256()
    for node in all_nodes(nodes):
        settings = [value for key, value in node.settings.items() if key != "bodies" and isinstance(value, _PLAIN)]
        digest.update(repr((node.op.name, settings, [*map(name, (*node.reads, *node.results))])).encode())
    digest.update(repr([*map(name, results)]).encode())
    return digest.digest()


_PLAIN = (int, float, str, tuple)
"""Other settings, such as a tape's label, are new objects in each trace."""
