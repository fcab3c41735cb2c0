"""Runs a cell through a sequence. States are lists, nested like the cell's `state_size`."""

from collections.abc import Callable
from contextlib import nullcontext
from typing import Any, TypeAlias

from mila import ops, tree
from mila.graph import Tensor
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
    keeps_masks = training and hasattr(cell, "keeping_masks")
    with cell.keeping_masks(sequences[:, 0], tree.flatten(states)[0]) if keeps_masks else nullcontext():
        return in_steps(lambda x, states: cell(x, states, training=training), sequences, states, mask)


def in_steps(step: Callable[..., Any], sequences: Tensor, states: list[Any], mask: Tensor | None) -> Run:
    """Runs `output, states = step(x, states)` for each time step."""
    gives_its_state = True  # If the output is the first state, a masked step repeats it without a second scan.

    def turn(states: list[Any], slices: tuple[Tensor, Tensor | None]) -> tuple[list[Any], Tensor]:
        nonlocal gives_its_state
        x, kept = slices
        before = tree.flatten(states)
        output, new = step(x, states)
        new = tree.flatten(new)
        gives_its_state = output is new[0]
        if kept is not None:
            new = [ops.where(spread(kept, a), a, b) for a, b in zip(new, before, strict=True)]
        return tree.pack_sequence_as(states, new), new[0] if gives_its_state else output

    def held(before: Tensor, slices: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
        output, kept = slices
        output = ops.where(spread(kept, output), output, before)
        return output, output

    masks = None if mask is None else ops.swapaxes(mask, 0, 1)
    states, outputs = ops.scan(turn, states, (ops.swapaxes(sequences, 0, 1), masks))
    if gives_its_state:
        last = tree.flatten(states)[0]
    elif masks is None:
        last = outputs[-1]
    else:
        last, outputs = ops.scan(held, ops.zeros(outputs.shape[1:], outputs.dtype), (outputs, masks))
    return ops.swapaxes(outputs, 0, 1), last, states
