"""`einsum`, lowered to sums, transposes and matrix products."""

import re
from collections import Counter
from typing import NamedTuple

import numpy as np
from opt_einsum import paths  # type: ignore[import-untyped]

from mila.graph import Size, Tensor, TensorLike, public
from mila.graph.scope import scope
from mila.ops import reductions
from mila.ops.operands import promoted
from mila.ops.overflow import narrowed
from mila.ops.products import contract
from mila.ops.shapes import moveaxis, squeeze, transpose

_TERM = r"[a-zA-Z]*(?:\.\.\.)?[a-zA-Z]*"
_BROADCAST = "αβγδεζηθικλμνξοπρστυφχψω"
"""The labels of the axes that an ellipsis stands for, aligned at the right."""
_NOMINAL_LENGTH = 64


class _Term(NamedTuple):
    values: Tensor
    labels: str


@public
def einsum(subscripts: str, *operands: TensorLike) -> Tensor:
    """A sum of products in Einstein's notation, such as `"btd,dh->bth"`, in the order that `opt_einsum` finds."""
    terms, output = _parse(subscripts, promoted(*operands))
    lengths = _lengths(subscripts, terms)
    terms = [_without_repeats(_without_broadcast(term, lengths)) for term in terms]
    for first, second in map(sorted, _order(terms, output, lengths)):
        b, a = terms.pop(second), terms.pop(first)
        terms.append(_multiplied(a, b, needed=output + "".join(term.labels for term in terms)))
    values, labels = _keeping(terms[0], output)
    return transpose(values, [labels.index(label) for label in output])


def _parse(subscripts: str, operands: list[Tensor]) -> tuple[list[_Term], str]:
    """Labels every axis of the operands and of the result."""
    match = re.fullmatch(rf"({_TERM}(?:,{_TERM})*)(?:->({_TERM}))?", subscripts.replace(" ", ""))
    if not match or match[1].count(",") + 1 != len(operands):
        raise ValueError(
            f"`einsum` needs subscripts like 'ij,jk->ik' for {len(operands)} operands, not {subscripts!r}."
        )
    inputs, output = match.groups()
    terms = []
    for stated, x in zip(inputs.split(","), operands, strict=True):
        unnamed = x.ndim - len(stated.replace("...", ""))
        labels = stated.replace("...", _BROADCAST[len(_BROADCAST) - unnamed :])
        if len(labels) != x.ndim:
            raise ValueError(f"In `einsum` {subscripts!r}, {stated!r} does not fit shape {x.shape}.")
        terms.append(_Term(x, labels))
    counts = Counter("".join(term.labels for term in terms))
    if output is None:
        output = "..." + "".join(sorted(label for label in counts if counts[label] == 1 and label not in _BROADCAST))
    output = output.replace("...", "".join(label for label in _BROADCAST if label in counts))
    if len(set(output)) != len(output) or not set(output) <= set(counts):
        raise ValueError(f"In `einsum` {subscripts!r}, the result's labels must be distinct and occur in an operand.")
    return terms, output


def _lengths(subscripts: str, terms: list[_Term]) -> dict[str, int]:
    lengths: dict[str, int] = {}
    for values, labels in terms:
        for label, length in zip(labels, values.shape, strict=True):
            if lengths.get(label, 1) == 1:
                lengths[label] = length
            elif length not in (1, lengths[label]):
                shapes = " and ".join(str(term.values.shape) for term in terms)
                raise ValueError(f"In `einsum` {subscripts!r}, shapes {shapes} disagree on the length of an axis.")
    return lengths


def _order(terms: list[_Term], output: str, lengths: dict[str, int]) -> list[tuple[int, ...]]:
    """The positions of the two terms to multiply at each step. Their product joins the end of the list.

    A trace at stand-in sizes must hold for all sizes, so there only the labels decide.
    """
    if len(terms) <= 2:
        return [(0, 1)] if len(terms) == 2 else []
    if scope.sizes_stand_in or Size in map(type, lengths.values()):
        lengths = dict.fromkeys(lengths, _NOMINAL_LENGTH)
    return list(paths.auto([frozenset(term.labels) for term in terms], frozenset(output), lengths))


def _without(term: _Term, axes: list[int]) -> str:
    return "".join(label for axis, label in enumerate(term.labels) if axis not in axes)


def _without_broadcast(term: _Term, lengths: dict[str, int]) -> _Term:
    axes = [axis for axis, label in enumerate(term.labels) if term.values.shape[axis] != lengths[label]]
    return _Term(squeeze(term.values, axes), _without(term, axes))


def _without_repeats(term: _Term) -> _Term:
    """Takes the diagonal of axes that share a label."""
    for label, count in Counter(term.labels).items():
        if count > 1:
            axes = [axis for axis, other in enumerate(term.labels) if other == label]
            values = moveaxis(term.values, axes, range(count))
            term = _Term(values[(np.arange(len(values)),) * count], label + _without(term, axes))
    return term


def _keeping(term: _Term, needed: str) -> _Term:
    """Sums over the other labels."""
    axes = [axis for axis, label in enumerate(term.labels) if label not in needed]
    if not axes:
        return term
    return _Term(narrowed("einsum", reductions.sum(term.values, axes), term.values.dtype), _without(term, axes))


def _multiplied(a: _Term, b: _Term, needed: str) -> _Term:
    a, b = _keeping(a, needed + b.labels), _keeping(b, needed + a.labels)
    shared = {label: (axis, b.labels.index(label)) for axis, label in enumerate(a.labels) if label in b.labels}
    batch = {label: pair for label, pair in shared.items() if label in needed}
    summed = [pair for label, pair in shared.items() if label not in needed]
    labels = "".join([*batch, *(label for label in a.labels + b.labels if label not in shared)])
    return _Term(contract(a.values, b.values, summed, list(batch.values())), labels)
