"""A function as a layer."""

from collections.abc import Callable
from typing import Any, Self

from mila import registry, tree
from mila.graph import PUBLIC_OPS
from mila.layers.arguments import named_parameters
from mila.layers.building import Builder
from mila.layers.core.wrapper import Enclosing
from mila.layers.shapes import as_tuple, shapes_of
from mila.layers.symbolic import KerasTensor, Uses
from mila.ops import masking
from mila.registry.custom import CustomObjects

__all__ = ["Lambda"]


class Lambda(Enclosing):
    """Calls `function(inputs, **arguments)`, and passes `training` and `mask` too if the function takes them.

    A file holds the ops that a `lambda` calls. Of a named function it holds the name, so to load your own, register it
    or pass it in `custom_objects`.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        output_shape: Any = None,
        mask: Any = None,
        arguments: dict[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if not callable(function):
            raise ValueError(f"Lambda needs `function` to be callable, but got function={function!r}.")
        self.function = function
        is_one_shape = isinstance(output_shape, list | int)
        self.output_shape = as_tuple(self, "output_shape", output_shape) if is_one_shape else output_shape
        self.mask = mask
        self.arguments = arguments or {}

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if name == "function":
            self._takes = frozenset(named_parameters(value))
        elif name == "mask":
            self.supports_masking = value is not None

    def call(self, inputs: Any, mask: Any = None, training: bool = False) -> Any:
        mask = masking.wanted(self._owner, inputs, mask) if "mask" in self._takes else mask
        return self._apply(inputs, mask, training)

    def _apply(self, inputs: Any, mask: Any = None, training: bool | None = None) -> Any:
        context = {name: value for name, value in [("mask", mask), ("training", training)] if name in self._takes}
        return self.function(inputs, **self.arguments | context)

    def compute_mask(self, inputs: Any, mask: Any = None) -> Any:
        return self.mask(inputs, mask) if callable(self.mask) else self.mask

    def compute_output_spec(self, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        """Traces the function. `output_shape` supplies the sizes that tracing leaves unknown."""
        outputs = super().compute_output_spec(inputs, *args, **kwargs)
        if self.output_shape is None or not isinstance(outputs, KerasTensor):
            return outputs
        stated = self.output_shape(shapes_of(inputs)) if callable(self.output_shape) else (None, *self.output_shape)
        if len(stated) == outputs.ndim:
            pairs = zip(outputs.shape, stated, strict=True)
            outputs.shape = tuple(size if traced is None else traced for traced, size in pairs)
        return outputs

    def get_config(self) -> dict[str, Any]:
        with registry.keeping_functions():
            config = super().get_config()
        if "function" not in config:
            return dict(registry.serialize(config))
        if registry.is_nameless(self.function):
            config["function"] = registry.serialize_nameless(self._apply, self._examples())
            config["arguments"] = {}
        if registry.is_nameless(self.mask):
            examples = [{"inputs": x, "mask": mask} for x in self._known_inputs() for mask in _possible_masks(x)]
            config["mask"] = registry.serialize_nameless(self.mask, examples)
        config = registry.serialize(config)
        if self.function in PUBLIC_OPS.values():
            name = self.function.__name__
            config["function"] = {"module": "keras.ops", "class_name": "function", "config": name}
        elif isinstance(config["function"], str):
            config["function"] = {"module": "keras.activations", "class_name": "function", "config": config["function"]}
        return {key: value for key, value in config.items() if value is not None}

    def _known_inputs(self) -> list[Any]:
        """Those of its uses in functional models, or else floats like those that it was built for, or else `...`."""
        used_on = [call.args[0] for call in Uses.of(self).calls if call.args]
        built_for = Builder.of(self).inputs_like_first(self.compute_dtype)
        return used_on or [... if built_for is None else built_for]

    def _examples(self) -> list[dict[str, Any]]:
        examples = [{"inputs": x} for x in self._known_inputs()]
        if "mask" in self._takes:
            examples = [each | {"mask": mask} for each in examples for mask in _possible_masks(each["inputs"])]
        if "training" in self._takes:
            examples = [each | {"training": flag} for each in examples for flag in (False, True, None)]
        return examples

    @classmethod
    def from_config(
        cls, config: dict[str, Any], custom_objects: CustomObjects = None, safe_mode: bool | None = None
    ) -> Self:
        """Rebuilds it from `get_config`. That runs no stored code, whatever `safe_mode` is."""
        function = config.get("function")
        if isinstance(function, dict) and str(function.get("module")).startswith(("keras.ops", "keras.src.ops")):
            config = config | {"function": PUBLIC_OPS.get(function["config"], function)}
        return super().from_config(config, custom_objects)


def _possible_masks(inputs: Any) -> list[Any]:
    """None, those that the inputs have, and one for each."""
    if inputs is ...:
        return [None, ...]
    leaves = tree.flatten(inputs)
    own = [getattr(x, "mask_like", None) for x in leaves]
    each = [KerasTensor(x.shape[:-1], "bool") if isinstance(x, KerasTensor) else None for x in leaves]
    return [None, *(tree.pack_sequence_as(inputs, masks) for masks in (own, each, [None] * len(leaves)))]
