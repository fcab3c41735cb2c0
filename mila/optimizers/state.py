"""What an optimizer remembers beside its slots."""

import re
from collections.abc import Iterable, Mapping, Sequence

from mila import dtypes
from mila.graph import Readable, Tensor, Variable, meetings, shards
from mila.graph.scope import eagerly, scoped
from mila.introspection.watching import Watched
from mila.optimizers.accumulation import Accumulator
from mila.optimizers.slots import Slots


class WeightDecay(Watched):
    """Which weights shrink, and how fast."""

    def __init__(self, variable: Variable) -> None:
        self._variable = variable
        self.rate: Variable | None = None
        self.spared: frozenset[Variable] = frozenset()
        self.spared_names: tuple[str, ...] = ()

    def set_rate(self, value: Readable | float | None) -> None:
        self.rate = None if value is None else self._variable.assign(value)

    def spares(self, weight: Variable) -> bool:
        return weight in self.spared or any(re.search(pattern, weight.name) for pattern in self.spared_names)

    def applies_to(self, weight: Variable) -> bool:
        return self.rate is not None and not self.spares(weight)


class MovingAverage:
    """For `use_ema`: the slot with each weight's average, or with that of its shard."""

    def __init__(self, averages: Mapping[Variable, Variable]) -> None:
        self._averages = averages

    def follow(self, weights: Iterable[Variable], momentum: Tensor) -> None:
        for weight in weights:
            average = self._averages[weight]
            average.assign(momentum * average + (1 - momentum) * master_of(weight))

    def overwrite(self, weights: Iterable[Variable]) -> None:
        for weight in weights:
            if weight in self._averages:
                weight.assign(self._averages[weight])
            elif weight.shard is not None and weight.shard in self._averages:
                with scoped(share=None):  # The ranks' changes of their shards must not be pooled.
                    weight.shard.assign(self._averages[weight.shard])
                shards.rejoin([weight])


class State(Watched):
    """The weights that an optimizer trains, and all of their training that Keras's `variables` have no place for."""

    def __init__(self, slots: Slots, batches: Variable) -> None:
        self._slots = slots
        self.batches = batches
        """How many have been applied. With accumulation, that is more than there were updates."""
        self.weights: tuple[Variable, ...] = ()
        self.is_sharded = False
        """Whether each rank updates only its shards of the weights, and has only those of the slots."""
        self._places: dict[Variable, int] = {}
        self.decay = WeightDecay(slots.unlisted("weight_decay"))
        self.accumulator: Accumulator | None = None
        self.average: MovingAverage | None = None
        self.rounding_seed: Variable | None = None
        self.is_loss_scaled = False
        """Whether a `LossScaleOptimizer` wraps the optimizer."""

    def train(self, weights: Sequence[Variable], with_masters: bool) -> None:
        """From now on, these are the weights. Those in 16 bits get a float32 master, if that is wanted."""
        self.weights, self._places = tuple(weights), {}
        self.is_sharded = meetings.mode is not None
        for place, weight in enumerate(weights):
            if with_masters and weight.spec.dtype in dtypes.HALVES and weight.master is None:
                with eagerly():
                    master = self._slots.unlisted(weight.name, weight.numpy(), "float32", weight.shape)
                master.narrow, weight.master = weight, master
            if self.is_sharded:
                shards.split_weight(weight)
            for variable in (weight, shards.own_part(weight)):
                self._places[variable] = self._places[master_of(variable)] = place

    def accumulate_in(self, sums: Sequence[Variable]) -> None:
        """The count of what they hold lasts from one `build` to the next, as they do."""
        count = self.accumulator.count if self.accumulator else self._slots.unlisted("accumulated_count", -1, "float32")
        self.accumulator = Accumulator(dict(zip(map(shards.own_part, self.weights), sums, strict=True)), count)

    def place_of(self, weight: Variable) -> int:
        """Of a weight, of its master, or of either's shard."""
        return self._places[weight]

    def weight_of(self, variable: Variable) -> Variable:
        """The weight that a master or a shard stands for. Any other variable stands for itself."""
        return self.weights[self._places[variable]] if variable in self._places else variable

    def covers(self, weights: Sequence[Variable]) -> bool:
        return self._places.keys() >= set(weights)

    def outdate(self) -> None:
        """The next step builds again, and keeps the slots that there are."""
        self._places = {}

    def extras(self) -> dict[str, Variable]:
        """What an exact resume needs beside the optimizer's `variables`, by its name in files."""
        found = {
            "weight_decay": self.decay.rate,
            "rounding_seed": self.rounding_seed,
            "accumulated_count": self.accumulator.count if self.accumulator else None,
            **{f"master_{place}": weight.master for place, weight in enumerate(self.weights)},
        }
        return {name: variable for name, variable in found.items() if variable is not None}


def master_of(variable: Variable) -> Variable:
    """The variable that updates go to: the float32 master of a 16-bit weight that has one, else the weight."""
    return variable if variable.master is None else variable.master
