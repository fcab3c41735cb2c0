"""`Layer`: how one is built, called and described. What it holds is in `stateful`."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import nullcontext, suppress
from functools import wraps
from typing import Any, ClassVar

from mila import checks, dtypes, marks, registry, regularizers, tree
from mila.backend.core.operation import Operation
from mila.graph.scope import eagerly, scoped
from mila.graph.tensor import Tensor
from mila.graph.variable import context_for
from mila.layers import arguments, frame, hooks, masks, settings, symbolic, tf_data
from mila.layers.arguments import Arguments, call_with_shapes, map_shapes
from mila.layers.bindings import Binding, Parameter, bound_operations
from mila.layers.input_spec import check_inputs
from mila.layers.stateful import Stateful
from mila.layers.symbolic import Call, KerasTensor, Shape

__all__ = ["Layer", "Shape"]

_UNSUPPORTED = ("lora_rank", "lora_alpha", "quantization_config")


def _undoing(layer: Layer) -> Callable[[], None]:
    """What puts a layer's attributes back as they are now, with the lists and dicts that `build` may go on to fill."""
    attributes, holds = dict(vars(layer)), dict(layer._tracker.holds)
    lists = [(value, len(value)) for value in attributes.values() if isinstance(value, list)]
    dicts = [(value, set(value)) for value in attributes.values() if isinstance(value, dict)]

    def undo() -> None:
        for items, length in lists:
            del items[length:]
        for entries, keys in dicts:
            for key in set(entries) - keys:
                del entries[key]
        vars(layer).clear()
        vars(layer).update(attributes)
        layer._tracker.holds = holds

    return undo


def _as_build(build: Callable[..., None]) -> Callable[..., None]:
    """Makes a `build` method run once and outside any trace, whoever calls it."""

    @frame.interruptible
    @wraps(build)
    def run(self: Layer, *args: Any, **kwargs: Any) -> None:
        if frame.current().building and frame.current().layer is self:
            return build(self, *args, **kwargs)
        if self._build_shapes is not None and self.built and self.weights:
            return None
        args, kwargs = tuple(map_shapes(tuple, shapes) for shapes in args), map_shapes(tuple, kwargs)
        undo = _undoing(self)
        try:
            with eagerly(), scoped(owner=self._owner), frame.inside(self, building=True):
                build(self, *args, **kwargs)
            given = Arguments(build, args, kwargs)
            self._mark_built(given.named or {"input_shape": given.first})
        except BaseException:
            undo()
            raise
        return None

    vars(run)["_runs_once"] = True
    return run


def _one_or_list(structure: Any) -> Any:
    symbols = symbolic.symbols_in(structure)
    return symbols[0] if len(symbols) == 1 else symbols


class Layer(Stateful):
    """The base of all layers and models. The constructor stores settings, `build` makes weights, `call` uses ops.

    Calling a layer builds it if need be, casts float inputs to its compute dtype, and passes on `training` and masks.
    """

    call: Callable[..., Any]
    input_spec: Any = None
    supports_masking = False
    """Whether the outputs get a mask from `compute_mask`. Defining that method turns this on.

    Without it, a mask passes through if each step of the outputs depends on the same step of the inputs alone.
    """
    path: str | None = None
    """Once it is built, the names of the layers that it was built within, and its own."""
    _mila_arguments: ClassVar[tuple[str, ...]] = ()
    _shared_settings: ClassVar[tuple[str, ...]] = ()
    """The attributes that the layers within it take from it, also when they are assigned later."""
    _convert_input_args = True
    """Off for a layer that takes its arguments as they come, such as text."""
    _input_shape_arg: Shape | None = None
    _build_shapes: dict[str, Any] | None = None
    _bindings: tuple[Binding, ...] = ()
    _calls: tuple[Call, ...] = ()

    def __init__(
        self,
        *,
        activity_regularizer: Any = None,
        trainable: bool = True,
        dtype: Any = None,
        autocast: bool = True,
        name: str | None = None,
        **kwargs: Any,
    ) -> None:
        checks.unsupported(self, **{option: kwargs.pop(option, None) for option in _UNSUPPORTED})
        marks.put(self, kwargs.pop(marks.KEY, ()))
        shape = (kwargs.pop("input_dim"),) if "input_dim" in kwargs else kwargs.pop("input_shape", None)
        if kwargs:
            raise ValueError(f"{type(self).__name__} has no argument named {' or '.join(map(repr, kwargs))}.")
        hooks.require_none_overridden(type(self))
        self._identify(name, dtype, trainable)
        self.activity_regularizer = regularizers.get(activity_regularizer)
        self.autocast = autocast
        self._made_in_call = frame.current().calling
        if shape is not None:
            self._input_shape_arg = tuple(shape)

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if not hasattr(cls.build, "_runs_once"):
            cls.build = _as_build(cls.build)  # type: ignore[method-assign]
        if "compute_mask" in vars(cls) and "supports_masking" not in vars(cls):
            cls.supports_masking = True

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, settings.assigned(self, name, value))

    def _overrides(self, method: str) -> bool:
        return getattr(type(self), method) is not getattr(Layer, method)

    # Building

    @_as_build
    def build(self, input_shape: Any) -> None:
        """Makes the weights, given the input's shape with None for unknown axes. The first call of the layer runs it.

        Without an override, it builds the layers within by tracing `call`.
        """
        if not self._overrides("build"):
            self._build_sublayers({"input_shape": input_shape})

    def _mark_built(self, shapes: dict[str, Any]) -> None:
        vars(self).update(built=True, _build_shapes=shapes)
        vars(self).setdefault("path", frame.path_of(self))

    def _build_for(self, given: Arguments) -> None:
        if self._overrides("build"):
            call_with_shapes(self.build, given.shapes(arguments.parameters_of(type(self).build)))
        else:
            self._mark_built(given.shapes())

    def _build_sublayers(self, shapes: dict[str, Any]) -> None:
        """A shape does not say whether the inputs are floats or ids, so this tries both."""
        if all(layer.built for layer in self._flatten_layers(include_self=False)):
            return
        was_built = self.built
        try:
            self.built = True
            try:
                symbolic.infer(self._run, *self._symbols_for(shapes, self.compute_dtype))
            except (ValueError, TypeError) as error:
                try:
                    symbolic.infer(self._run, *self._symbols_for(shapes, "int32"))
                except (ValueError, TypeError):
                    raise error from None
        except BaseException:
            self.built = was_built
            raise

    def _symbols_for(self, shapes: dict[str, Any], dtype: str) -> tuple[tuple[Any, ...], dict[str, Any]]:
        symbols = map_shapes(lambda shape: KerasTensor(shape, dtype), shapes)
        first, *others = symbols
        return (symbols[first],), {name.removesuffix("_shape"): symbols[name] for name in others}

    def _bind(self, type: str, *parameters: Parameter) -> None:
        """In `build`, notes that `call` uses this type of operation with these parameters."""
        vars(self)["_bindings"] = (*self._bindings, Binding(type, parameters))

    @property
    def operations(self) -> list[Operation[Any]]:
        """Operations of its device, built and bound to its weights and to those of the layers within it."""
        found: list[Operation[Any]] = []
        for layer in self._flatten_layers():
            if layer._bindings:
                args, kwargs = layer._symbols_for(layer._build_shapes, layer.compute_dtype)
                trace, outputs = symbolic.first_trace(layer._run, args, kwargs)
                found += bound_operations(layer._bindings, trace, outputs, context_for(layer.weights))
        return found

    # Calling

    @frame.interruptible
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if "name" not in vars(self):
            raise RuntimeError(f"{type(self).__name__} must call `super().__init__(**kwargs)` in its constructor.")
        if not hasattr(self, "call"):
            raise NotImplementedError(f"{self._owner} has no `call` method. Define one in its class.")
        if args and tf_data.is_stand_in(args[0]):
            return tf_data.mapped(self, *args, **kwargs)
        if not symbolic.symbols_in((args, kwargs)):
            if frame.current().layer is None:
                self._clear_losses()
            return self._run(*args, **kwargs)
        self._prepare(Arguments(type(self).call, args, kwargs))
        specs = self.compute_output_spec(*args, **kwargs)
        outputs = tree.map_structure(symbolic.renewed, specs)
        Call(self, args, kwargs, outputs)
        return outputs

    def _prepare(self, given: Arguments) -> None:
        if self.input_spec is not None:
            check_inputs(self._owner, self.input_spec, given.first)
        if not self.built:
            self._build_for(given)

    def _run(self, /, *args: Any, **kwargs: Any) -> Any:
        floats = self.compute_dtype if dtypes.is_float(self.compute_dtype) else None
        marked = nullcontext() if marks.of(self) <= marks.in_force() else marks.applying(marks.of(self))
        with scoped(owner=self._owner, autocast=floats), marked:
            if self._convert_input_args:
                args = (*map(arguments.stacked, args[:1]), *args[1:])
                args, kwargs = arguments.to_tensors((args, kwargs), floats, self.autocast)
            given = Arguments(type(self).call, args, kwargs)
            was_built = self.built
            self._prepare(given)
            training = given.settle_training(frame.current().training)
            mask = masks.hand_over(self, given)
            with frame.inside(self, training=training):
                try:
                    outputs = self.call(*given.args, **given.kwargs)
                except BaseException:
                    if not was_built and not (self._overrides("build") and self.weights):
                        vars(self).update(built=False, _build_shapes=None)  # Or files would hold the faulty shape.
                    raise
                if self.activity_regularizer is not None:
                    self._penalize_activity(outputs)
                outputs = masks.handed_on(self, given, mask, outputs)
        if self._made_in_call:
            self._require_keeper()
        return outputs

    def _require_keeper(self) -> None:
        caller = frame.current().layer
        if caller is not None and self.weights and self not in caller._flatten_layers():
            raise ValueError(
                f"{caller._owner} makes {self._owner} in `call`, so it would have new, untrained weights on every "
                "call. Make it in `__init__` or `build`, and keep it in an attribute."
            )
        self._made_in_call = False

    def _penalize_activity(self, outputs: Any) -> None:
        for output in tree.flatten(outputs):
            if isinstance(output, Tensor):
                wide = arguments.to_tensor(output, dtypes.accumulator(output.dtype))
                self.add_loss(self.activity_regularizer(wide) / max((*output.shape, 1)[0], 1))

    def compute_mask(self, inputs: Any, previous_mask: Any = None) -> Any:
        """The mask of the outputs, given that of the inputs."""
        return previous_mask if self.supports_masking else None

    # Shapes

    def compute_output_spec(self, *args: Any, **kwargs: Any) -> Any:
        """Symbolic outputs for these symbolic inputs, found by tracing unless the class has `compute_output_shape`."""
        if not self._overrides("compute_output_shape") or not all(layer.built for layer in self._flatten_layers()):
            return symbolic.infer(self._run, args, kwargs)
        shapes = call_with_shapes(self.compute_output_shape, Arguments(type(self).call, args, kwargs).shapes())
        declared = map_shapes(lambda shape: KerasTensor(shape, self.compute_dtype), shapes)

        if self.supports_masking:
            found = tree.flatten(symbolic.infer(self._output_masks, args, kwargs))
            for symbol, mask in zip(tree.flatten(declared), found, strict=False):
                symbol._mask_like = mask
        return declared

    def _output_masks(self, /, *args: Any, **kwargs: Any) -> Any:
        given = Arguments(type(self).call, args, kwargs)
        return self.compute_mask(given.first, masks.hand_over(self, given))

    def compute_output_shape(self, *args: Any, **kwargs: Any) -> Any:
        """The shape of the output for inputs of these shapes. By default it builds the layer and traces it."""
        names = [f"{name}_shape" for name in arguments.parameters_of(type(self).call)] or ["input_shape"]
        symbols = self._symbols_for(dict(zip(names, args, strict=False)) | kwargs, self.compute_dtype)
        self._prepare(Arguments(type(self).call, *symbols))
        return arguments.shapes_of(symbolic.infer(self._run, *symbols))

    @property
    def input(self) -> Any:
        """The symbolic input of its first use in a functional model."""
        return _one_or_list(self._first_call().inputs or self.output)

    @property
    def output(self) -> Any:
        """The symbolic output of its first use in a functional model, or a list of several."""
        return _one_or_list(self._first_call().outputs)

    def _first_call(self) -> Call:
        if not self._calls:
            raise AttributeError(f"{self._owner} has no symbolic input or output. Call it on a `mila.Input` first.")
        return self._calls[0]

    # Configs

    def get_config(self) -> dict[str, Any]:
        """The constructor's arguments, in a form that JSON can hold."""
        config = super().get_config()
        if "dtype" in config:
            config["dtype"] = registry.serialize(self.dtype_policy)
        if "_constructed_with" not in vars(self):
            config.pop("autocast", None)
            if self.activity_regularizer is None:
                config.pop("activity_regularizer", None)
        config |= marks.listed(self) if registry.is_own(type(self)) else {}
        return config | {name: getattr(self, name) for name in ("name", "trainable") if name in config}

    def get_build_config(self) -> dict[str, Any] | None:
        """The shapes that it was built for, or None."""
        if self._build_shapes is None:
            return None
        first, *others = self._build_shapes.values()
        return {"shapes_dict": dict(self._build_shapes)} if others else {"input_shape": first}

    def build_from_config(self, config: dict[str, Any] | None) -> None:
        """Builds it, and the layers within it, from `get_build_config`.

        Where shapes alone do not do, its first call builds the rest. Loading weights before then raises.
        """
        shapes = map_shapes(tuple, (config or {}).get("shapes_dict") or config)
        if shapes and any(shape is not None for shape in shapes.values()):
            if not self.built and self._overrides("build"):
                call_with_shapes(self.build, shapes)
            with suppress(ValueError, TypeError):
                self._build_sublayers(shapes)
                self._mark_built(self._build_shapes or shapes)
