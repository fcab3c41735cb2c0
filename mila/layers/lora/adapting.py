"""The adapters of all layers within a model."""

from collections.abc import Collection, Iterable, Mapping

from mila import naming
from mila.graph import Variable
from mila.layers.freezing import Freezer, Switches
from mila.layers.layer import Layer
from mila.layers.lora.adaptable import Adaptable
from mila.layers.lora.adapter import FACTOR_NAMES, Adapter
from mila.layers.tracking import layers_from
from mila.layers.weights import Weights, holder_counts
from mila.quantizers.views import Codes


def adapted_in(model: Layer) -> list[Adaptable]:
    return [layer for layer in layers_from(model) if isinstance(layer, Adaptable) and layer.lora_enabled]


def factors_in(model: Layer) -> set[Variable]:
    return {factor for layer in adapted_in(model) for factor in Adapter(layer).factors}


def base_weights(layer: Layer) -> list[Variable]:
    """Its own weights, less the factors."""
    return Adapter(layer).others if isinstance(layer, Adaptable) else Weights.of(layer).own


def as_if_floats(weights: Iterable[Variable]) -> list[Variable]:
    """A layer's own weights in the order that they have in floats. Codes stand for their kernel or table."""
    kept = (weight for weight in weights if weight.parameter_count or not weight.size)
    return sorted(kept, key=lambda weight: not isinstance(weight, Codes))


def idle_among(weights: Iterable[Variable], model: Layer) -> set[Variable]:
    """Those that LoRA has frozen in this model, and the factors that a merge has removed."""
    if not (frozen := {weight for weight in weights if not weight.trainable}):
        return frozen
    earlier = [freezer.before for freezer in map(Freezer.of, layers_from(model)) if freezer.before]
    trained = {weight for switches in earlier for weight, trainable in switches.weights.items() if trainable}
    factors = {weight for weight in frozen if any(weight.name in names for names in FACTOR_NAMES.values())}
    return (frozen & trained) | (factors - factors_in(model))


def require_possible(model: Layer, layers: Collection[Adaptable]) -> None:
    for layer in layers:
        Adapter(layer).require_possible()
    _require_unshared(model, layers)


def adapt(model: Layer, settings: Mapping[Adaptable, tuple[int, float]], whole: Collection[Layer]) -> None:
    """Gives these layers adapters of these ranks and alphas. Then only adapters and the `whole` layers train."""
    require_possible(model, settings)
    training = {factor for factor in factors_in(model) if factor.trainable}
    freezers = list(map(Freezer.of, layers_from(model)))
    for freezer in freezers:
        freezer.remember()
    for layer, (rank, alpha) in settings.items():
        layer.enable_lora(rank, alpha)
        training.update(Adapter(layer).factors)
    for freezer in freezers:
        freezer.switches = Switches(False, dict.fromkeys(freezer.switches.weights, False))
    for inner in whole:
        Weights.of(inner).set_trainable(True)
    for adapted in adapted_in(model):
        Adapter(adapted).base.trainable = False
    for factor in training:
        factor.trainable = True
    for holder in layers_from(model):
        Weights.of(holder).trainable |= any(weight.trainable for weight in holder.weights)


def merge(model: Layer) -> None:
    freezers, adapted = list(map(Freezer.of, layers_from(model))), adapted_in(model)
    if not any(freezer.before for freezer in freezers):
        raise ValueError(f"{naming.owner(model)} has no adapters to merge. Call `enable_lora` first.")
    _require_unshared(model, adapted)
    for layer in adapted:
        layer.merge_lora()
    for freezer in freezers:
        freezer.release()


def _require_unshared(model: Layer, layers: Iterable[Adaptable]) -> None:
    holders = holder_counts(model)
    for layer in layers:
        if holders[Adapter(layer).base] > 1:
            raise ValueError(
                f"{naming.owner(layer)} shares its `{layer.mila_matrix}` with another layer, which would not see an "
                "adapter until it is merged. Leave it out of `targets`, or let the other hold the layer itself."
            )
