"""What an optimizer remembers: its step count, its changing hyperparameters, and slots for each weight."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping, MutableMapping, Sequence
from typing import Any

import numpy as np

from mila import checks, config, dtypes, initializers, naming, ops, registry
from mila.configurable import Configurable
from mila.graph.operators import Readable
from mila.graph.scope import eagerly, scope
from mila.graph.variable import Variable
from mila.optimizers.schedules import LearningRateSchedule

LearningRate = float | Callable[..., Any]
_NEEDING_SLOTS = ("use_ema", "gradient_accumulation_steps", "momentum", "amsgrad", "centered")


class OptimizerState(Configurable):
    """The variables of an `Optimizer`, in Keras's order: the step count, the learning rate, then the slots."""

    gradient_accumulation_steps: int | None = None

    def __init__(self, learning_rate: LearningRate, weight_decay: float | None, name: str | None) -> None:
        self.name = name or naming.unique(type(self).__name__)
        self.built = False
        self._variables: dict[Variable, None] = {}
        self._extra = {"weight_decay": self._new_variable(0, (), None, "weight_decay")}
        self._trainable_variables: list[Variable] = []
        self._indices: dict[Variable, int] = {}
        self._slots: dict[tuple[Hashable, int], Variable] = {}
        self._requests: Counter[Hashable] = Counter()
        self._unbuilt: tuple[dict[Variable, None], Counter[Hashable]] | None = None
        """`_variables` and `_requests` as the constructor left them, which is where each `build` starts."""
        self._iterations = self._new_variable(0, (), "int32", "iteration")
        self._learning_rate = self._new_variable(0, (), None, "learning_rate")
        self._schedule: Callable[..., Any] | None = None
        self.learning_rate = learning_rate
        self.first_rate = float(self._learning_rate) if self._schedule is None else None
        """The rate that its run began with, if that was a number."""
        self.weight_decay = weight_decay

    def __setattr__(self, name: str, value: Any) -> None:
        if name in ("lr", "decay") and registry.is_own(type(self).__init__):
            raise AttributeError(f"{type(self).__name__} would ignore `{name}`. Set `learning_rate` or `weight_decay`.")
        if name in _NEEDING_SLOTS and value and not getattr(self, name, True):
            self._indices = {}  # So the next step builds again, and keeps the slots that there are.
        if isinstance(value, Variable) and not isinstance(getattr(type(self), name, None), property):
            self._variables[value] = None
        super().__setattr__(name, value)

    @property
    def iterations(self) -> Any:
        """How many updates have been made."""
        steps = self.gradient_accumulation_steps
        return self._iterations // steps if steps else self._iterations

    @property
    def variables(self) -> list[Variable]:
        """The step count, the learning rate unless it is a schedule, and the slots."""
        return [v for v in self._variables if self._schedule is None or v is not self._learning_rate]

    def _extra_state(self) -> dict[str, Variable]:
        """What an exact resume needs beside `variables`."""
        masters = {f"master_{i}": v.master for i, v in enumerate(self._trainable_variables) if v.master is not None}
        return {name: v for name, v in self._extra.items() if name != "weight_decay" or self._decays} | masters

    @property
    def learning_rate(self) -> Any:
        """The rate of the next step. Setting it takes effect from that step on."""
        if self._schedule is None:
            return self._learning_rate
        arguments = [ops.convert_to_tensor(self.iterations)] if isinstance(self._schedule, LearningRateSchedule) else []
        return ops.convert_to_tensor(self._schedule(*arguments), self._learning_rate.dtype)

    @learning_rate.setter
    def learning_rate(self, value: Any) -> None:
        if callable(value):
            self._schedule = value
        elif self._schedule is not None:
            raise TypeError(
                f"{type(self).__name__} '{self.name}' follows a schedule, so its `learning_rate` cannot be set to a "
                "number. Give the optimizer a number, or drop the callback that sets the rate."
            )
        else:
            self._learning_rate.assign(self._checked("learning_rate", value))

    @property
    def weight_decay(self) -> Any:
        """Each step shrinks the weights by `learning_rate * weight_decay`. It can be set between steps."""
        variable = self._decay
        if variable is None or scope.trace is not None:
            return variable
        return float(str(variable.numpy()))  # The shortest decimal: 0.004, not 0.004000000190.

    @weight_decay.setter
    def weight_decay(self, value: Any) -> None:
        if value is None:
            self._decays = False
        else:
            self._extra["weight_decay"].assign(self._checked("weight_decay", value))
            self._decays = True

    @property
    def _decay(self) -> Variable | None:
        return self._extra["weight_decay"] if self._decays else None

    def _checked(self, name: str, value: Any) -> Any:
        if isinstance(value, Readable) and scope.trace is not None:
            return value
        return checks.number(self, name, value.item() if isinstance(value, Readable | np.ndarray) else value)

    def build(self, variables: Iterable[Variable]) -> None:
        """Notes which weights are trained. A subclass extends this to add its slots."""
        self._unbuilt = self._unbuilt or (self._variables, self._requests)
        self._variables, self._requests = dict(self._unbuilt[0]), Counter(self._unbuilt[1])
        self._trainable_variables, self._indices = list(variables), {}
        for index, variable in enumerate(self._trainable_variables):
            if variable.spec.dtype in dtypes.HALVES and variable.master is None and self._keeps_masters():
                with eagerly():
                    master = self._new_variable(variable.numpy(), variable.shape, "float32", variable.name)
                master.narrow = variable
                variable.master = master
            self._indices[variable] = self._indices[master_of(variable)] = index
        self.built = True

    def _keeps_masters(self) -> bool:
        return True

    def _cover(self, variables: Sequence[Variable]) -> None:
        """Builds for these weights too. `build` then runs again, and is handed back the slots that it made before."""
        if self.built and all(variable in self._indices for variable in variables):
            return
        given = set(variables)
        wanted = [*(variable for variable in self._trainable_variables if variable not in given), *variables]
        self.built = False
        try:
            with eagerly():
                self.build(wanted)
        except BaseException:
            self.built = False  # This class's `build` has said otherwise before a subclass made its slots.
            raise

    def _get_variable_index(self, variable: Variable) -> int:
        return self._indices[variable]

    def _new_variable(self, initializer: Any, shape: Sequence[int], dtype: dtypes.DTypeLike, name: str) -> Variable:
        dtype = dtype or dtypes.accumulator(config.floatx())
        variable = Variable(initializer, tuple(shape), dtype, trainable=False, autocast=False, name=name)
        variable.path = f"{self.name}/{name}"
        return variable

    def _slot(self, purpose: Hashable, initializer: Any, shape: Sequence[int], dtype: Any, name: str) -> Variable:
        self._requests[purpose] += 1
        key = purpose, self._requests[purpose]
        if key not in self._slots:
            self._slots[key] = self._new_variable(initializers.get(initializer), shape, dtype, name)
        self._variables[self._slots[key]] = None
        return self._slots[key]

    def add_variable(
        self,
        shape: Sequence[int],
        initializer: Any = "zeros",
        dtype: dtypes.DTypeLike = None,
        aggregation: str = "none",
        name: str | None = None,
    ) -> Variable:
        """Adds a variable to the optimizer's state."""
        return self._slot((name, tuple(shape)), initializer, shape, dtype, name or naming.unique("variable"))

    def add_variable_from_reference(
        self, reference_variable: Variable, name: str | None = None, initializer: Any = "zeros"
    ) -> Variable:
        """Adds a slot with a weight's shape, on its device, and at least float32."""
        weight = reference_variable
        full_name = f"{weight.path.replace('/', '_')}_{name or 'var'}"
        slot = self._slot((name, weight), initializer, weight.shape, dtypes.accumulator(weight.spec.dtype), full_name)
        if weight.context is not None:
            slot.buffer_on(weight.context)
        return slot

    def add_optimizer_variables(
        self, trainable_variables: Iterable[Variable], name: str | Sequence[str], initializer: Any = "zeros"
    ) -> Any:
        """Adds a slot for each weight, and returns their list. Several names give a tuple of such lists."""
        if isinstance(name, str):
            return self.add_optimizer_variables(trainable_variables, [name], [initializer])[0]
        starts = initializer if isinstance(initializer, list | tuple) else [initializer] * len(name)
        rows = [
            [self.add_variable_from_reference(weight, *slot) for slot in zip(name, starts, strict=True)]
            for weight in trainable_variables
        ]
        return tuple([row[column] for row in rows] for column in range(len(name)))

    def assign(self, variable: Variable, value: Any) -> None:
        """Sets a weight or a slot, in `update_step`."""
        variable.assign(value)

    def assign_add(self, variable: Variable, value: Any) -> None:
        """Adds to a weight or a slot, in `update_step`."""
        variable.assign_add(value)

    def assign_sub(self, variable: Variable, value: Any) -> None:
        """Subtracts from a weight or a slot, in `update_step`."""
        variable.assign_sub(value)

    def set_weights(self, weights: Sequence[Any]) -> None:
        """Sets all of `variables` from arrays, or none if their shapes differ."""
        expected, given = [v.shape for v in self.variables], [np.shape(weight) for weight in weights]
        if given != expected:
            raise ValueError(
                f"{type(self).__name__} '{self.name}' has variables of shapes {expected}, but was given {given}. "
                "Call `optimizer.build(model.trainable_variables)` first, with the model that they come from."
            )
        for variable, weight in zip(self.variables, weights, strict=True):
            variable.assign(weight)

    def save_own_variables(self, store: MutableMapping[str, Any]) -> None:
        """Puts `variables` into a dict, by their positions."""
        for index, variable in enumerate(self.variables):
            store[str(index)] = variable.numpy()

    def load_own_variables(self, store: Mapping[str, Any]) -> None:
        """The inverse of `save_own_variables`."""
        self.set_weights([store[str(index)] for index in range(len(store.keys()))])


def master_of(variable: Variable) -> Variable:
    """The variable that updates go to: the float32 master of a 16-bit weight that has one, else the weight."""
    return variable if variable.master is None else variable.master
