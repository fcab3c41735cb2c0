"""Runs a cell through a sequence. States are lists, nested like the cell's `state_size`."""

from collections.abc import Callable
from typing import Any, TypeAlias

from mila import ops, tree
from mila.graph import Size, Tensor
from mila.graph.scope import scope
from mila.ops.masking import spread

Run: TypeAlias = tuple[Tensor, Tensor, Any]
"""The outputs of all steps, that of the last one, and the last states. A masked step repeats the step before it."""


def as_list(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def zero_states(cell: Any, batch_size: int, dtype: str) -> list[Any]:
    if hasattr(cell, "get_initial_state"):
        return as_list(cell.get_initial_state(batch_size=batch_size))
    return [ops.zeros((batch_size, *as_list(size)), dtype) for size in as_list(cell.state_size)]


def run(cell: Any, sequences: Tensor, states: list[Any], mask: Tensor | None, training: bool) -> Run:
    """mila's cells take a whole sequence at once, unless a subclass has changed their `call`."""
    maker = next(base for base in type(cell).__mro__ if "call" in vars(base))
    if "run_sequence" in vars(maker):
        result: Run = cell.run_sequence(sequences, states, mask, training)
        return result
    return unroll(lambda x, states: cell(x, states, training=training), sequences, states, mask)


def unroll(step: Callable[..., Any], sequences: Tensor, states: list[Any], mask: Tensor | None) -> Run:
    length = sequences.shape[1]
    if scope.trace is not None and scope.trace.for_shapes and not isinstance(length, Size) and length > 2:
        _, last, states = unroll(step, sequences[:, :2], states, None if mask is None else mask[:, :2])
        return ops.broadcast_to(last[:, None], (last.shape[0], length, *last.shape[1:])), last, states
    masks = [None] * length if mask is None else ops.unstack(mask, axis=1)
    outputs: list[Tensor] = []
    for x, kept in zip(ops.unstack(sequences, axis=1), masks, strict=True):
        output, new = step(x, states)
        new = tree.flatten(new)
        if kept is not None:
            before = outputs[-1] if outputs else tree.flatten(states)[0] if output is new[0] else 0
            output = ops.where(spread(kept, output), output, before)
            new = [ops.where(spread(kept, a), a, b) for a, b in zip(new, tree.flatten(states), strict=True)]
        outputs.append(output)
        states = tree.pack_sequence_as(states, new)
    return ops.stack(outputs, axis=1), outputs[-1], states
