"""An optimizer's `variables`, and their order in files."""

from collections import Counter
from collections.abc import Hashable, Sequence

from mila import config, dtypes, initializers
from mila.graph import TensorLike, Variable
from mila.graph.shards import Shard
from mila.initializers import Filler, InitializerLike


def copy_of(weight: Variable) -> Filler:
    """Starts a slot at the weight's value."""
    return lambda *_, **__: weight.numpy()


class Slots:
    """Variables in the order in which they were added, as in Keras. Each `build` adds its own anew."""

    def __init__(self, owner: str) -> None:
        self._owner = owner
        self.listed: dict[Variable, None] = {}
        self._made: dict[tuple[Hashable, int], Variable] = {}
        self._requests: Counter[Hashable] = Counter()
        self._unbuilt: tuple[dict[Variable, None], Counter[Hashable]] | None = None

    def restart(self) -> None:
        """Goes back to the list as the optimizer's constructor left it."""
        self._unbuilt = self._unbuilt or (self.listed, self._requests)
        listed, requests = self._unbuilt
        self.listed, self._requests = listed.copy(), requests.copy()

    def forget_unlisted(self) -> None:
        """Frees the slots that the last `build` did not ask for, so that they cannot come back stale."""
        self._made = {key: slot for key, slot in self._made.items() if slot in self.listed}

    def add(self, variable: Variable) -> None:
        self.listed[variable.whole if isinstance(variable, Shard) else variable] = None

    def request(
        self, purpose: Hashable, initializer: InitializerLike, shape: Sequence[int], dtype: dtypes.DTypeLike, name: str
    ) -> Variable:
        """Adds a new slot, or the one that an earlier `build` asked for with this purpose."""
        self._requests[purpose] += 1
        key = purpose, self._requests[purpose]
        if key not in self._made:
            self._made[key] = self.unlisted(name, initializers.get(initializer) or 0, dtype, shape)
        self.add(self._made[key])
        return self._made[key]

    def unlisted(
        self, name: str, start: Filler | TensorLike = 0, dtype: dtypes.DTypeLike = None, shape: Sequence[int] = ()
    ) -> Variable:
        """A new variable of the optimizer's, which is not added."""
        dtype = dtype or dtypes.accumulator(config.floatx())
        variable = Variable(start, tuple(shape), dtype, trainable=False, autocast=False, name=name)
        variable.path = f"{self._owner}/{name}"
        return variable
