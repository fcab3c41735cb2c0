"""The losses given to `compile`, as one."""

from typing import Any, NamedTuple

from mila import checks, losses, metrics, registry, tree
from mila.data.packing import present
from mila.graph.scope import eagerly
from mila.introspection.watching import Watched
from mila.losses.inputs import rows_of
from mila.losses.loss import LossFunctionWrapper
from mila.naming import distinct
from mila.training.loss_tracker import Part
from mila.training.meaning import kind_of_targets
from mila.training.outputs import Outputs, name_of
from mila.tree import Nested

_BY_SHAPE = ("crossentropy", "ce")
_CLASSIFYING = ("crossentropy", "hinge")


class Term(NamedTuple):
    output: int
    loss: losses.Loss
    weight: Any


class CompiledLoss(Watched):
    """Each output's loss, times its weight. It learns which is whose from the first outputs that it sees."""

    def __init__(self, loss: Any, loss_weights: Any) -> None:
        self._loss, self._weights = registry.with_custom_objects(loss), loss_weights
        self.terms: tuple[Term, ...] = ()
        self.trackers: tuple[metrics.Mean, ...] = ()
        """With several terms, the mean of each."""
        for identifier in present(loss):
            if identifier not in _BY_SHAPE:
                losses.get(identifier)
        for weight in present(loss_weights):
            if not hasattr(weight, "shape"):
                checks.number("compile", "loss_weights", weight, "(-inf, inf)")

    def __call__(self, y: Any, outputs: Outputs, sample_weight: Any) -> list[Part]:
        identifiers = [_unlisted(entry) for entry in outputs.spread(self._loss, "loss")]
        targets = outputs.targets(y, {i for i, identifier in enumerate(identifiers) if identifier is not None})
        if not self.terms:
            with eagerly():
                self._build(identifiers, targets, outputs)
        sample_weights = outputs.spread(sample_weight, "sample_weight")
        parts = [Part.of(loss, targets[i], outputs.tensors[i], sample_weights[i]) for i, loss, _ in self.terms]
        for tracker, term, part in zip(self.trackers, self.terms, parts, strict=False):
            tracker.update_state(part.value, sample_weight=part.weight(rows_of(outputs.tensors[term.output])))
        return [
            part if term.weight is None else Part(part.value * term.weight, part.divisor)
            for term, part in zip(self.terms, parts, strict=True)
        ]

    @property
    def is_summed(self) -> bool:
        """Whether the gradient is a sum over rows, in which each already counts alike."""
        return bool(self.terms) and all(term.loss.reduction in ("sum", "none", None) for term in self.terms)

    @property
    def is_sparse(self) -> bool:
        """Whether some loss takes class numbers."""
        return any("sparse" in _true_name(loss) for loss in present(self._loss))

    def classifying(self) -> Nested[bool]:
        """For each loss, nested as they were given, whether it is a cross-entropy or a hinge."""
        found: Nested[bool] = tree.map_structure(_classifies, self._loss)
        return found

    def of_output(self, index: int) -> losses.Loss | None:
        return next((term.loss for term in self.terms if term.output == index), None)

    def _build(self, identifiers: list[Any], targets: list[Any], outputs: Outputs) -> None:
        weights = outputs.spread(self._weights, "loss_weights")
        terms = [
            Term(index, _loss_object(identifier, targets[index], y), weights[index])
            for index, (identifier, y) in enumerate(zip(identifiers, outputs.tensors, strict=True))
            if identifier is not None
        ]
        if isinstance(self._loss, dict) and isinstance(outputs.nested, dict):
            places = {name: place for place, name in enumerate(self._loss)}  # `evaluate` lists them in this order.
            terms.sort(key=lambda term: places.get(outputs.names[term.output], 0))
        names = [f"{outputs.names[term.output] or term.loss.name}_loss" for term in terms] if len(terms) > 1 else []
        self.terms, self.trackers = tuple(terms), tuple(metrics.Mean(name=name) for name in distinct(names))


def _unlisted(entry: Any) -> Any:
    """An output's one loss may stand in a list, as its metrics do."""
    return entry[0] if isinstance(entry, list | tuple) and len(entry) == 1 else entry


def _classifies(identifier: Any) -> bool:
    return identifier is not None and any(word in _true_name(identifier) for word in _CLASSIFYING)


def _true_name(identifier: Any) -> str:
    """The name of the function or class, whatever it is called in the logs."""
    if identifier in _BY_SHAPE:
        return "crossentropy"
    loss = losses.get(identifier)
    function = getattr(loss, "fn", loss)
    return name_of(type(function) if isinstance(function, losses.Loss) else function).lower()


def _loss_object(identifier: Any, y_true: Any, y_pred: Any) -> losses.Loss:
    is_vague = identifier in _BY_SHAPE
    loss = losses.get(f"{kind_of_targets(y_true, y_pred)}_crossentropy" if is_vague else identifier)
    assert loss is not None
    return loss if isinstance(loss, losses.Loss) else LossFunctionWrapper(loss, name=name_of(identifier))
