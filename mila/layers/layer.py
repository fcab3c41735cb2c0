"""`Layer`: Keras's members. The work is done by its collaborators in this folder."""

from __future__ import annotations

from collections.abc import Mapping, MutableMapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, ClassVar, Self

from numpy.typing import ArrayLike, NDArray

from mila import checks, constraints, dtype_policies, dtypes, initializers, naming, registry, regularizers, tree
from mila.backend.core import Operation
from mila.compiler.habits import is_plainly_eager
from mila.config import image_data_format
from mila.constraints import ConstraintLike
from mila.dtype_policies import DTypePolicy, DTypePolicyMap, PolicyLike
from mila.graph import Tensor, TensorLike, Variable, stateless
from mila.graph.scope import eagerly, interruptible
from mila.initializers import InitializerLike
from mila.layers import (
    added_losses,
    building,
    calling,
    frame,
    hooks,
    masks,
    parts,
    rematerialization,
    settings,
    shapes,
    symbolic,
    tf_data,
)
from mila.layers.arguments import Arguments, parameters_of
from mila.layers.bindings import Bindings
from mila.layers.building import Builder
from mila.layers.freezing import Freezer
from mila.layers.input_spec import InputSpec
from mila.layers.replays import Replays
from mila.layers.symbolic import Call, KerasTensor, Shape, Uses
from mila.layers.tracking import Tracked, Tracker, layers_from, layers_in, members_of
from mila.layers.weights import Weights, place
from mila.metrics import Metric
from mila.quantizers.configs import ConfigLike
from mila.registry import marks
from mila.registry.configurable import Configurable, remembers_arguments
from mila.regularizers import RegularizerLike

__all__ = ["ConstraintLike", "InitializerLike", "InputSpec", "Layer", "RegularizerLike", "Shape"]
"""What the author of a layer needs."""

_UNSUPPORTED = ("lora_rank", "lora_alpha", "quantization_config")


class Layer(Configurable, Tracked):
    """The base of all layers and models. The constructor stores settings, `build` makes weights, `call` uses ops.

    Calling a layer builds it if need be, casts float inputs to its compute dtype, and passes on `training` and masks.
    Layers and variables in its attributes, also inside containers and namespaces, become part of its state.
    """

    built = False
    input_spec: tree.Nested[InputSpec | None] = None
    supports_masking = False
    """Whether the outputs get a mask from `compute_mask`. Defining that method turns this on.

    Without it, a mask passes through if each step of the outputs depends on the same step of the inputs alone.
    """
    reads_text = False
    """Whether it takes strings. `fit` and its kin give them only to a model that holds such a layer."""
    reads_columns = False
    """Whether it takes a dict of features. A model that holds such a layer gets a DataFrame as one."""
    path: str | None = None
    """Once it is built, the names of the layers that it was built within, and its own."""
    _mila_arguments: ClassVar[tuple[str, ...]] = ()
    """Those of its constructor that Keras's class lacks."""
    _shared_settings: ClassVar[tuple[str, ...]] = ()
    """The attributes that the layers within it take from it, also when they are assigned later."""
    _fixed_settings: ClassVar[tuple[str, ...]] = ()
    """The attributes that only its constructor reads, so that assigning another value is refused."""
    _penalizes_outputs: ClassVar[bool] = True
    """Off where the layers within it apply its `activity_regularizer`."""
    _remat: rematerialization.Rule | None = None
    _convert_input_args = True
    """Off for a layer that takes its arguments as they come, such as text."""

    def __init__(
        self,
        *,
        activity_regularizer: RegularizerLike = None,
        trainable: bool = True,
        dtype: PolicyLike = None,
        autocast: bool = True,
        name: str | None = None,
        **kwargs: Any,
    ) -> None:
        checks.unsupported(self, **{option: kwargs.pop(option, None) for option in _UNSUPPORTED})
        marks.put(self, kwargs.pop(marks.KEY, ()))
        if not registry.is_own(type(self)) and image_data_format() == "channels_first":
            marks.put(self, [marks.CHANNELS_FIRST])  # Its config may not say so.
        shape = (kwargs.pop("input_dim"),) if "input_dim" in kwargs else kwargs.pop("input_shape", None)
        if kwargs:
            raise ValueError(f"{type(self).__name__} has no argument named {' or '.join(map(repr, kwargs))}.")
        hooks.require_none_overridden(type(self))
        if name is not None and (not isinstance(name, str) or "/" in name):
            raise ValueError(f"A layer's `name` must be a string without '/', but got name={name!r}.")
        self.name = name or naming.unique(type(self).__name__)
        self.dtype_policy = dtype
        self.activity_regularizer = regularizers.get(activity_regularizer)
        self.autocast = autocast
        if rules := rematerialization.for_new_layers.get():
            self._remat = rules[-1]
        Weights.of(self).trainable = bool(trainable)
        Builder.of(self).is_made_in_call = frame.current().calling
        Builder.of(self).stated_shape = None if shape is None else shapes.as_tuple(self, "input_shape", shape)

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if not hasattr(cls.build, "runs_once"):
            cls.build = building.once(cls.build)  # type: ignore[method-assign]
        if "compute_mask" in vars(cls) and "supports_masking" not in vars(cls):
            cls.supports_masking = True

    # Attributes

    def __setattr__(self, name: str, value: Any) -> None:
        if name in self._shared_settings:
            for inner in self._layers:
                if hasattr(inner, name):
                    setattr(inner, name, value)
        value = settings.assigned(self, name, value)
        if isinstance(getattr(type(self), name, None), property):
            super().__setattr__(name, value)
            return
        super().__setattr__(name, Tracker.of(self).admit(value, vars(self).get(name)))
        if not Weights.of(self).trainable:
            for member in members_of(value):
                if isinstance(member, Layer | Variable):
                    member.trainable = False

    def __delattr__(self, name: str) -> None:
        Tracker.of(self).release(vars(self).get(name))
        super().__delattr__(name)

    def __getstate__(self) -> dict[str, Any]:
        return parts.copied(vars(self))

    def __setstate__(self, state: dict[str, Any]) -> None:
        parts.restore(self, state)
        for member in members_of(list(state.values())):
            if isinstance(member, Variable):
                place(member)
        if self.built:
            Bindings.renew(self)

    def __dir__(self) -> list[str]:
        return [name for name in super().__dir__() if name.isidentifier()]

    def __repr__(self) -> str:
        return f"<{type(self).__name__} name={self.name}, built={self.built}>"

    _owner = property(naming.owner)
    _layers = property(layers_in)

    def _flatten_layers(self, include_self: bool = True, recursive: bool = True) -> list[Layer]:
        """Keras's programs use this and `_layers`, private as they are."""
        found = layers_from(self) if recursive else [self, *self._layers]
        return found if include_self else found[1:]

    @property
    def dtype_policy(self) -> DTypePolicy:
        """The dtypes that it computes in and keeps its weights in."""
        policy = self._dtype_policy
        return policy.at(self.path or frame.path_of(self)) if isinstance(policy, DTypePolicyMap) else policy

    @dtype_policy.setter
    def dtype_policy(self, policy: PolicyLike) -> None:
        self._dtype_policy = dtype_policies.get(policy)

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
    def quantization_mode(self) -> str | None:
        """That of its policy: "int8", "int4", "float8" or None."""
        return self.dtype_policy.quantization_mode

    def quantize(self, mode: ConfigLike = None, *args: Any, **kwargs: Any) -> None:
        """Only `Dense`, `EinsumDense`, `Embedding` and models have it."""
        raise NotImplementedError(f"{self._owner} has no kernel to quantize. `model.quantize` finds those that have.")

    # Building

    @building.once
    def build(self, input_shape: Any) -> None:
        """Makes the weights, given the input's shape with None for unknown axes. The layer's first call runs it.

        The weights are then bound to the operations of the policy's device. Without an override, it builds the layers
        within by tracing `call`.
        """
        if hooks.overrides(self, "call") and not hooks.overrides(self, "build"):
            calling.build_within(self, {"input_shape": input_shape})

    def _build_for(self, given: Arguments) -> None:
        """In its first call."""
        asked = parameters_of(type(self).build) if hooks.overrides(self, "build") else ()
        Builder.of(self).build(shapes.shapes_in(given, asked))

    @property
    def operations(self) -> list[Operation[Any]]:
        """Operations of its device, built and bound to its weights and to those of the layers within it.

        They are the same objects each time. `fit`, `predict` and calls make theirs from the same bindings.
        """
        own: list[Operation[Any]] = []
        if built_for := Builder.of(self).shapes:
            args, kwargs = shapes.symbols_for(built_for, self.compute_dtype)
            in_training = partial(calling.run, self, training=True)
            Bindings.of(self).rehearse(partial(symbolic.first_trace, in_training, args, kwargs))
            own = Bindings.of(self).operations()
        return list(dict.fromkeys([*own, *(operation for inner in self._layers for operation in inner.operations)]))

    # Calling

    def call(self, *args: Any, **kwargs: Any) -> Any:
        """The outputs for these inputs, computed with ops."""
        raise NotImplementedError(f"{self._owner} has no `call` method. Define one in its class.")

    @interruptible
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if "name" not in vars(self):
            raise RuntimeError(f"{type(self).__name__} must call `super().__init__(**kwargs)` in its constructor.")
        if args and tf_data.is_stand_in(args[0]):
            return tf_data.mapped(self, *args, **kwargs)
        if not symbolic.symbols_in((args, kwargs)):
            if frame.current().layer is None:
                added_losses.clear(self)
            outputs = Replays.of(self).call(args, kwargs) if is_plainly_eager() else None
            return calling.run(self, *args, **kwargs) if outputs is None else outputs
        calling.prepare(self, Arguments(type(self).call, args, kwargs))
        specs = self.compute_output_spec(*args, **kwargs)
        outputs = tree.map_structure(symbolic.renewed, specs)
        Call(self, args, kwargs, outputs)
        return outputs

    def stateless_call(
        self,
        trainable_variables: Sequence[TensorLike],
        non_trainable_variables: Sequence[TensorLike],
        *args: Any,
        return_losses: bool = False,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        """A call with these values in the places of its variables, which stay as they are.

        It gives the outputs, the new values of the non-trainable variables, and with `return_losses` its `losses`.
        """
        if not self.built:
            raise ValueError(f"{self._owner} must be built before `stateless_call`. Call it, or its `build`, first.")
        (outputs, losses), (_, state) = stateless.run_with(
            self._owner,
            lambda: (self(*args, **kwargs), self.losses if return_losses else None),
            trainable_variables=(self.trainable_variables, trainable_variables),
            non_trainable_variables=(self.non_trainable_variables, non_trainable_variables),
        )
        return (outputs, state, losses) if return_losses else (outputs, state)

    def compute_mask(self, inputs: Any, previous_mask: Any = None) -> Any:
        """The mask of the outputs, given that of the inputs."""
        return previous_mask if self.supports_masking else None

    # Shapes

    def compute_output_spec(self, *args: Any, **kwargs: Any) -> Any:
        """Symbolic outputs for these symbolic inputs, found by tracing unless the class has `compute_output_shape`."""
        if not hooks.overrides(self, "compute_output_shape"):
            return calling.infer(self, args, kwargs)
        if not all(layer.built for layer in layers_from(self)):
            # Tracing builds the layers within. Classes state a shape because tracing fails, in whatever way, so then
            # the first call on values builds those layers, or raises the error if it was a real one.
            with suppress(Exception):
                return calling.infer(self, args, kwargs)
        given = shapes.shapes_in(Arguments(type(self).call, args, kwargs))
        stated = shapes.call_with_shapes(self.compute_output_shape, given)
        outputs = shapes.map_shapes(lambda shape: KerasTensor(shape, self.compute_dtype), stated)
        if self.supports_masking:
            found = tree.flatten(symbolic.infer(partial(masks.of_outputs, self), args, kwargs))
            for symbol, mask in zip(tree.flatten(outputs), found, strict=False):
                symbol.mask_like = mask
        return outputs

    def compute_output_shape(self, *args: Any, **kwargs: Any) -> Any:
        """The shape of the output for inputs of these shapes. By default it builds the layer and traces it."""
        names = [f"{name}_shape" for name in parameters_of(type(self).call)] or ["input_shape"]
        symbols = shapes.symbols_for(dict(zip(names, args, strict=False)) | kwargs, self.compute_dtype)
        calling.prepare(self, Arguments(type(self).call, *symbols))
        return shapes.shapes_of(calling.infer(self, *symbols))

    @property
    def input(self) -> tree.Nested[KerasTensor]:
        """The symbolic input of its first use in a functional model."""
        return symbolic.one_or_list(Uses.of(self).first.inputs or self.output)

    @property
    def output(self) -> tree.Nested[KerasTensor]:
        """The symbolic output of its first use in a functional model, or a list of several."""
        return symbolic.one_or_list(Uses.of(self).first.outputs)

    # Weights

    def add_weight(
        self,
        shape: int | Sequence[int | None] | None = None,
        initializer: InitializerLike = None,
        dtype: dtypes.DTypeLike = None,
        trainable: bool = True,
        autocast: bool = True,
        regularizer: RegularizerLike = None,
        constraint: ConstraintLike = None,
        aggregation: str = "none",
        name: str | None = None,
    ) -> Variable:
        """Makes a weight on the policy's device. Floats start from `glorot_uniform` by default, others from zero."""
        sizes = Weights.of(self).checked_shape(shape)
        dtype = self.variable_dtype if dtype is None else dtypes.standardize(dtype)
        default = initializers.GlorotUniform if dtypes.is_float(dtype) else initializers.Zeros
        fill = initializers.get(initializer) or default()
        with eagerly():
            variable = Variable(fill, sizes, dtype, trainable, autocast, aggregation, name)
        variable.regularizer, variable.constraint = regularizers.get(regularizer), constraints.get(constraint)
        Weights.of(self).add(variable)
        return variable

    add_variable = add_weight

    def _configure(
        self, role: str, initializer: InitializerLike, regularizer: RegularizerLike, constraint: ConstraintLike
    ) -> None:
        """Keeps a constructor's arguments as `<role>_initializer`, `<role>_regularizer` and `<role>_constraint`."""
        setattr(self, f"{role}_initializer", initializers.get(initializer))
        setattr(self, f"{role}_regularizer", regularizers.get(regularizer))
        setattr(self, f"{role}_constraint", constraints.get(constraint))

    def _add_configured(self, name: str, shape: Sequence[int | None], role: str = "", **options: Any) -> Variable:
        """Makes a weight as those attributes say. The role is its name, unless another is given."""
        kinds = "initializer", "regularizer", "constraint"
        configured: dict[str, Any] = {kind: getattr(self, f"{role or name}_{kind}", None) for kind in kinds}
        return self.add_weight(shape, name=name, **configured | options)

    @property
    def trainable(self) -> bool:
        """Whether training changes its weights. Setting it sets that of every layer within, but no adapted kernel's."""
        return Weights.of(self).trainable

    @trainable.setter
    def trainable(self, value: bool) -> None:
        for layer in layers_from(self):
            Freezer.of(layer).set_trainable(bool(value))

    @property
    def weights(self) -> list[Variable]:
        """Its own weights, then those of the layers within it."""
        return list(dict.fromkeys(weight for layer in layers_from(self) for weight in Weights.of(layer).own))

    @property
    def variables(self) -> list[Variable]:
        """The weights, and the states of seed generators and of stateful recurrent layers."""
        each = map(Weights.of, layers_from(self))
        return list(dict.fromkeys(variable for held in each for variable in (*held.own, *held.seeds, *held.carried)))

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

    def count_params(self) -> int:
        """The number of scalars in its weights. A quantized weight counts as the floats that it stands for."""
        if not self.built:
            raise ValueError(f"{self._owner} is not built, so it has no weights yet. Call it, or its `build`, first.")
        return sum(weight.parameter_count for weight in self.weights)

    def get_weights(self) -> list[NDArray[Any]]:
        """Copies of the weights, as NumPy arrays."""
        return [weight.numpy() for weight in self.weights]

    def set_weights(self, weights: Sequence[ArrayLike]) -> None:
        """Sets all weights, in the order of `get_weights`. If one does not fit, none is changed."""
        Weights.of(self).assign(self.weights, list(weights))

    def save_own_variables(self, store: MutableMapping[str, Any]) -> None:
        """Puts its own weights in `store`. Override it, with `load_own_variables`, to save something else."""
        for index, weight in enumerate(Weights.of(self).own):
            store[str(index)] = weight.numpy()

    def load_own_variables(self, store: Mapping[str, Any]) -> None:
        """Takes its own weights from what `save_own_variables` stored."""
        Weights.of(self).assign(Weights.of(self).own, [store[str(index)] for index in range(len(store))])

    # Losses and metrics

    def add_loss(self, loss: TensorLike | Sequence[TensorLike]) -> None:
        """From within `call`, adds a term to the loss that training minimizes."""
        added_losses.AddedLosses.of(self).add(loss)

    @property
    def losses(self) -> list[Tensor]:
        """The terms that the last call added, then the penalties of the regularizers of trainable weights."""
        penalties = [w.regularizer(w.read()) for w in self.trainable_weights if w.regularizer is not None]
        return added_losses.of_last_call(self) + penalties

    @property
    def metrics(self) -> list[Metric]:
        """The metrics in its attributes, and in those of the layers within it."""
        return list(dict.fromkeys(m for layer in layers_from(self) for m in Tracker.of(layer).of_type(Metric)))

    @property
    def metrics_variables(self) -> list[Variable]:
        """The state of its metrics."""
        return [variable for metric in self.metrics for variable in metric.variables]

    # Configs

    def get_config(self) -> dict[str, Any]:
        """The constructor's arguments, in a form that JSON can hold."""
        config = super().get_config()
        if "dtype" in config:
            config["dtype"] = registry.serialize(self.dtype_policy)
        if not remembers_arguments(self):
            config.pop("autocast", None)
            if self.activity_regularizer is None:
                config.pop("activity_regularizer", None)
        if registry.is_own(type(self)):
            config |= marks.listed(self)
        return config | {name: getattr(self, name) for name in ("name", "trainable") if name in config}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        """Rebuilds it from `get_config`. The constructor gets a plain dtype policy by its name."""
        policy = registry.deserialize(config.get("dtype"))
        if type(policy) is DTypePolicy:
            config = config | {"dtype": policy.name}
        return super().from_config(config)

    def get_build_config(self) -> dict[str, Any] | None:
        """The shapes that it was built for, or None."""
        if (built_for := Builder.of(self).shapes) is None:
            return None
        first, *others = built_for.values()
        return {"shapes_dict": dict(built_for)} if others else {"input_shape": first}

    def build_from_config(self, config: dict[str, Any] | None) -> None:
        """Builds it, and the layers within it, from `get_build_config`.

        Where shapes alone do not do, its first call builds the rest. Loading weights before then raises.
        """
        builder, stored = Builder.of(self), shapes.from_config(config)
        if any(shape is not None for shape in stored.values()):
            if not self.built and hooks.overrides(self, "build"):
                builder.build(stored)
            with suppress(ValueError, TypeError):
                calling.build_within(self, stored)
                builder.finish(builder.shapes or stored)
