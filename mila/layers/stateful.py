"""The half of `Layer` that holds things: a name, a dtype policy, weights, losses and other layers."""

from __future__ import annotations

from collections.abc import Mapping, MutableMapping, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from mila import config, constraints, dtypes, initializers, naming, regularizers
from mila.backend.policy import get_context
from mila.configurable import Configurable
from mila.dtype_policies import DTypePolicy
from mila.graph.arrays import host_array
from mila.graph.scope import eagerly, scope
from mila.graph.tensor import Tensor
from mila.graph.variable import Variable
from mila.layers import frame
from mila.layers.arguments import to_tensor
from mila.layers.symbolic import KerasTensor
from mila.layers.tracking import Tracked, Tracker, births, members_of
from mila.metrics import Metric
from mila.random import SeedGenerator


class Stateful(Configurable, Tracked):
    """Whatever is put in its attributes, also inside containers and namespaces, becomes part of its state."""

    built = False
    _trainable = True
    _tracker: Tracker

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        instance = super().__new__(cls, *args, **kwargs)
        vars(instance).update(_tracker=Tracker(), _birth=next(births))
        return instance

    def _identify(self, name: str | None, dtype: Any, trainable: bool) -> None:
        if name is not None and (not isinstance(name, str) or "/" in name):
            raise ValueError(f"A layer's `name` must be a string without '/', but got name={name!r}.")
        self.name = name or naming.unique(type(self).__name__)
        self.dtype_policy = config.dtype_policy() if dtype is None else dtype
        self._trainable = bool(trainable)

    def __setattr__(self, name: str, value: Any) -> None:
        if isinstance(getattr(type(self), name, None), property):
            return super().__setattr__(name, value)
        super().__setattr__(name, self._tracker.admit(value, vars(self).get(name)))
        for member in () if self._trainable else members_of(value):
            if isinstance(member, Stateful | Variable):
                member.trainable = False
        return None

    def __delattr__(self, name: str) -> None:
        self._tracker.release(vars(self).get(name))
        super().__delattr__(name)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("_losses", "_calls")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        for variable in members_of(list(state.values())):
            if isinstance(variable, Variable):
                _place(variable)

    @property
    def _owner(self) -> str:
        """How errors name it."""
        return f"{type(self).__name__} '{self.name}'"

    def __repr__(self) -> str:
        return f"<{type(self).__name__} name={self.name}, built={self.built}>"

    @property
    def dtype_policy(self) -> DTypePolicy:
        """The dtypes that it computes in and keeps its weights in."""
        return self._dtype_policy

    @dtype_policy.setter
    def dtype_policy(self, policy: Any) -> None:
        self._dtype_policy = DTypePolicy.of(policy)

    @property
    def compute_dtype(self) -> str:
        """The dtype of its arithmetic and of its outputs."""
        return self.dtype_policy.compute_dtype

    @property
    def variable_dtype(self) -> str:
        """The dtype of its weights."""
        return self.dtype_policy.variable_dtype

    dtype, input_dtype = variable_dtype, compute_dtype

    @property
    def _layers(self) -> list[Any]:
        return self._tracker.of_type(Stateful)

    def _flatten_layers(self, include_self: bool = True, recursive: bool = True) -> list[Any]:
        """Each layer once, before those within it."""
        found: dict[Stateful, None] = {}
        pending = [self]
        while pending:
            layer = pending.pop()
            if layer not in found:
                found[layer] = None
                pending += reversed(layer._layers) if recursive or layer is self else ()
        return list(found)[0 if include_self else 1 :]

    def add_weight(
        self,
        shape: Any = None,
        initializer: Any = None,
        dtype: dtypes.DTypeLike = None,
        trainable: bool = True,
        autocast: bool = True,
        regularizer: Any = None,
        constraint: Any = None,
        aggregation: str = "none",
        name: str | None = None,
    ) -> Variable:
        """Makes a weight on the policy's device. Floats start from `glorot_uniform` by default, others from zero."""
        if isinstance(shape, str):
            raise ValueError(f"`add_weight` takes the shape first. Pass the name as `name={shape!r}`.")
        if frame.current().calling and frame.current().layer is self:
            raise ValueError(f"{self._owner} makes a weight in `call`, so anew on every call. Make it in `build`.")
        shape = () if shape is None else tuple(shape) if np.iterable(shape) else (shape,)
        if None in shape:
            raise ValueError(
                f"{self._owner} cannot make a weight of shape {shape}, since it depends on an axis of the input "
                "whose size is unknown. Give that size to `Input`."
            )
        dtype = self.variable_dtype if dtype is None else dtypes.standardize(dtype)
        if initializer is None:
            initializer = "glorot_uniform" if dtypes.is_float(dtype) else "zeros"
        with eagerly():
            variable = Variable(initializers.get(initializer), shape, dtype, trainable, autocast, aggregation, name)
            if trainable and variable.autocast and dtype == "float32" and self.compute_dtype in dtypes.HALVES:
                variable.keep_narrow_copy(self.compute_dtype)
        variable.path = f"{frame.path_of(self)}/{variable.name}"
        variable.regularizer, variable.constraint = regularizers.get(regularizer), constraints.get(constraint)
        _place(variable)
        self._tracker.hold(variable)
        if (caller := frame.current().caller) is not None:
            caller._tracker.made_within.add(variable)
        variable.trainable = trainable and self.trainable
        return variable

    def add_variable(
        self, shape: Any, initializer: Any, dtype: dtypes.DTypeLike = None, trainable: bool = True, **options: Any
    ) -> Variable:
        """Another name for `add_weight`."""
        return self.add_weight(shape, initializer, dtype, trainable, **options)

    def _add_configured(self, name: str, shape: Sequence[int | None], **options: Any) -> Variable:
        """Makes a weight as its attributes `<name>_initializer`, `<name>_regularizer` and `<name>_constraint` say."""
        settings: dict[str, Any] = {
            kind: getattr(self, f"{name}_{kind}", None) for kind in ("initializer", "regularizer", "constraint")
        }
        return self.add_weight(shape, name=name, **settings | options)

    @property
    def _own_weights(self) -> list[Variable]:
        """Those made trainable, then the others. Freezing does not change the order."""
        return sorted(self._tracker.of_type(Variable), key=lambda v: v not in self._tracker.trainable_at_first)

    @property
    def trainable(self) -> bool:
        """Whether training changes its weights. Setting it sets that of every layer within."""
        return self._trainable

    @trainable.setter
    def trainable(self, value: bool) -> None:
        for layer in self._flatten_layers():
            layer._trainable = bool(value)
            for variable in layer._tracker.trainable_at_first:
                variable.trainable = bool(value)

    @property
    def weights(self) -> list[Variable]:
        """Its own weights, then those of the layers within it."""
        return list(dict.fromkeys(weight for layer in self._flatten_layers() for weight in layer._own_weights))

    def _require_all_held(self) -> None:
        """A layer that is built within this one and kept elsewhere would be neither trained nor saved."""
        if (trace := scope.trace) is None:
            return
        ignored = {v for v in trace.stored if v.trainable and v not in trace.writes} - set(self.variables)
        for layer in self._flatten_layers():
            if strays := sorted(variable.path for variable in layer._tracker.made_within & ignored):
                raise ValueError(
                    f"{layer._owner} uses the weights {strays}, but their layer is not among its attributes, so they "
                    "would be neither trained nor saved. Keep it in an attribute, or in a list or dict there."
                )

    @property
    def _state_variables(self) -> Sequence[Variable]:
        """What else it carries from one call to the next."""
        return ()

    @property
    def variables(self) -> list[Variable]:
        """The weights, and the states of seed generators and of stateful recurrent layers."""
        found: list[Variable] = []
        for layer in self._flatten_layers():
            seeds = [generator.state for generator in layer._tracker.of_type(SeedGenerator)]
            found += [*layer._own_weights, *seeds, *layer._state_variables]
        return list(dict.fromkeys(found))

    @property
    def trainable_weights(self) -> list[Variable]:
        """The weights that training changes."""
        return [weight for weight in self.weights if weight.trainable] if self.trainable else []

    trainable_variables = trainable_weights

    @property
    def non_trainable_weights(self) -> list[Variable]:
        """The weights that gradients leave alone."""
        return [weight for weight in self.weights if not (weight.trainable and self.trainable)]

    @property
    def non_trainable_variables(self) -> list[Variable]:
        """The variables that gradients leave alone."""
        return [variable for variable in self.variables if not (variable.trainable and self.trainable)]

    @property
    def _metrics(self) -> list[Any]:
        return self._tracker.of_type(Metric)

    @property
    def metrics(self) -> list[Any]:
        """The metrics in its attributes, and in those of the layers within it."""
        return list(dict.fromkeys(metric for layer in self._flatten_layers() for metric in layer._metrics))

    @property
    def metrics_variables(self) -> list[Variable]:
        """The state of its metrics."""
        return [variable for metric in self.metrics for variable in metric.variables]

    def count_params(self) -> int:
        """The number of scalars in its weights."""
        if not self.built:
            raise ValueError(f"{self._owner} is not built, so it has no weights yet. Call it, or its `build`, first.")
        return sum(weight.size for weight in self.weights)

    def get_weights(self) -> list[NDArray[Any]]:
        """Copies of the weights, as NumPy arrays."""
        return [weight.numpy() for weight in self.weights]

    def set_weights(self, weights: Sequence[Any]) -> None:
        """Sets all weights, in the order of `get_weights`. If one does not fit, none is changed."""
        self._assign(self.weights, list(weights))

    def save_own_variables(self, store: MutableMapping[str, Any]) -> None:
        """Puts its own weights in `store`. Override it, with `load_own_variables`, to save something else."""
        for index, weight in enumerate(self._own_weights):
            store[str(index)] = weight.numpy()

    def load_own_variables(self, store: Mapping[str, Any]) -> None:
        """Takes its own weights from what `save_own_variables` stored."""
        self._assign(self._own_weights, [store[str(index)] for index in range(len(store))])

    def _assign(self, weights: list[Variable], values: list[Any]) -> None:
        if len(weights) != len(values):
            advice = "" if self.built else " It is not built: call it, or its `build`, first."
            raise ValueError(f"{self._owner} has {len(weights)} weights, but got {len(values)} arrays.{advice}")
        for weight, value in zip(weights, values, strict=True):
            if np.shape(value) != weight.shape:
                raise ValueError(
                    f"{self._owner} expected shape {weight.shape} for '{weight.path}', but got shape {np.shape(value)}."
                )
        arrays = [host_array(value, weight.spec.dtype) for weight, value in zip(weights, values, strict=True)]
        for weight, array in zip(weights, arrays, strict=True):
            weight.assign(array)

    def add_loss(self, loss: Any) -> None:
        """From within `call`, adds a term to the loss that training minimizes."""
        terms = loss if isinstance(loss, list | tuple) else [loss]
        if any(isinstance(term, KerasTensor) or callable(term) for term in terms):
            raise ValueError(f"{self._owner} can add only tensors to the loss. Call `add_loss` in a layer's `call`.")
        vars(self)["_losses"] = (*self._added_losses(), *(to_tensor(term, None) for term in terms))

    @property
    def losses(self) -> list[Tensor]:
        """The terms that the last call added, then the penalties of the regularizers of trainable weights."""
        added = [x for layer in self._flatten_layers() for x in layer._added_losses() if x.trace in (None, scope.trace)]
        return added + [w.regularizer(w.read()) for w in self.trainable_weights if w.regularizer is not None]

    def _added_losses(self) -> tuple[Tensor, ...]:
        """They belong to the last call and are no setting, so traces must not see them as an attribute."""
        return tuple(vars(self).get("_losses", ()))

    def _clear_losses(self) -> None:
        for layer in self._flatten_layers():
            vars(layer).pop("_losses", None)


def _place(variable: Variable) -> None:
    context = variable.context or get_context()
    for stored in (variable, variable.narrow):
        if stored is not None:
            stored.buffer_on(context)
