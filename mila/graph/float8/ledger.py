"""Keras's record of a kernel's products in 8-bit floats: a scale and a history of peaks for each operand."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np

from mila.backend.contracts import float8 as contracts
from mila.backend.contracts.float8 import E4M3, E5M2, Format
from mila.backend.core.contract import Contract
from mila.graph import elementwise, primitives, sharing
from mila.graph.elementwise import scalar, where
from mila.graph.float8.encoding import scale_for
from mila.graph.op import Op, fused_with_several_outputs
from mila.graph.scope import scoped
from mila.graph.sharing import Share
from mila.graph.tensor import Node, Tensor

if TYPE_CHECKING:
    from mila.graph.variable import Variable

OPERANDS = {"inputs": E4M3, "kernel": E4M3, "outputs_grad": E5M2}


class Account(NamedTuple):
    scale: Variable
    history: Variable
    format: Format


Entry: TypeAlias = tuple[Account, Tensor]
"""A peak for an account."""


@dataclass(frozen=True, eq=False)
class Ledger:
    """A weight that has one is multiplied in 8 bits. Training writes it, and never reads it.

    Outside training, the fractions of its scales make values round as they do in Keras.
    """

    accounts: tuple[Account, ...] = ()
    """For the `OPERANDS`. Keras has no place for those of a table."""

    def marked(self, weight: Tensor) -> Tensor:
        view = primitives.reshape(weight, shape=weight.shape)
        view.ledger = self
        return view


@fused_with_several_outputs(contracts.float8_record)
def _record(*tensors: Tensor, formats: tuple[Format, ...]) -> tuple[Tensor, ...]:
    results: list[Tensor] = []
    for number, format in enumerate(formats):
        peak, scale, history = tensors[3 * number : 3 * number + 3]
        newest = primitives.as_shape(where(peak < float("inf"), peak, scalar(0, "float32")), (1,))
        places = elementwise.index(shape=history.shape)
        history = where(places == 0, newest, primitives.pick(history, (places + 1) % history.size, 0))
        highest = primitives.reduce_axes(history, "max", (0,))
        results += where(highest > 0, scale_for(highest, format), scale), history
    return tuple(results)


def recorded(entries: Sequence[Entry]) -> dict[Variable, Tensor]:
    """The next values of these accounts' variables, given a peak for each."""
    inputs = (x for (scale, history, _), peak in entries for x in (peak, scale.read(), history.read()))
    values = _record(*inputs, formats=tuple(account.format for account, _ in entries))
    return dict(zip((x for account, _ in entries for x in account[:2]), values, strict=True))


def pooled(entries: Sequence[Entry], share: Share | None) -> list[Entry]:
    """The peaks of a whole batch. A rank's gradient is that of its own rows' mean, so it counts by the rank's share."""
    if share is None:
        return list(entries)
    entries = sorted(entries, key=lambda entry: entry[0].scale.path)  # The ranks' graphs may have other orders.
    weights = np.array([share.weight if account.format == E5M2 else 1 for account, _ in entries], "float32")
    own = primitives.concatenate(*(primitives.as_shape(peak, (1,)) for _, peak in entries), axis=0) * Tensor.of(weights)
    ranks = elementwise.index(shape=(share.ranks, 1))
    (table,) = sharing.summed([where(ranks == share.rank, own, scalar(0, "float32"))])
    peaks = primitives.split(primitives.reduce_axes(table, "max", (0,)), axis=0, sizes=(1,) * len(entries))
    return [(account, primitives.as_shape(peak, ())) for (account, _), peak in zip(entries, peaks, strict=True)]


class _Note(Op):
    def has_effect(self, node: Node) -> bool:
        return True

    def run(self, node: Node) -> None:
        with scoped(tapes=()):
            entries = pooled(entries_of(node), node.settings["share"])
            if all(math.isfinite(peak) for _, peak in entries):  # Else the optimizer refuses the step, or skips it.
                for variable, value in recorded(entries).items():
                    variable.commit(value)


def _nothing(*peaks: Any, ledgers: tuple[Ledger, ...], share: Share | None) -> tuple[()]:
    return ()


note = _Note(Contract(_nothing), name="note")
"""Enters the peak of each operand in the ledgers. A pass makes one update of all the notes in a program."""


def entries_of(node: Node) -> list[Entry]:
    return [entry for ledger in node.settings["ledgers"] for entry in zip(ledger.accounts, node.inputs, strict=True)]
