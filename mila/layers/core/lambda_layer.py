"""A function as a layer."""

from collections.abc import Callable
from typing import Any, Self

from mila.graph.operators import PUBLIC_OPS
from mila.layers.arguments import named_parameters, shapes_of
from mila.layers.layer import Layer
from mila.layers.symbolic import KerasTensor


class Lambda(Layer):
    """Calls `function(inputs, **arguments)`, and passes `training` and `mask` too if the function takes them.

    A file holds only the function's name, so to load your own, register it or pass it in `custom_objects`.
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
        self.output_shape = tuple(output_shape) if isinstance(output_shape, list) else output_shape
        self.mask = mask
        self.arguments = arguments or {}
        self.supports_masking = mask is not None
        self._takes = frozenset(named_parameters(function))

    def call(self, inputs: Any, mask: Any = None, training: bool = False) -> Any:
        context = {name: value for name, value in [("mask", mask), ("training", training)] if name in self._takes}
        return self.function(inputs, **self.arguments | context)

    def compute_mask(self, inputs: Any, previous_mask: Any = None) -> Any:
        return self.mask(inputs, previous_mask) if callable(self.mask) else self.mask

    def compute_output_spec(self, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        """Traces the function. `output_shape` supplies the sizes that tracing leaves unknown."""
        outputs = super().compute_output_spec(inputs, *args, **kwargs)
        if self.output_shape is None or not isinstance(outputs, KerasTensor):
            return outputs
        stated = self.output_shape(shapes_of(inputs)) if callable(self.output_shape) else (None, *self.output_shape)
        if len(stated) == outputs.ndim:
            outputs.shape = tuple(b if a is None else a for a, b in zip(outputs.shape, stated, strict=True))
        return outputs

    def get_config(self) -> dict[str, Any]:
        config = super().get_config()
        if "function" not in config:
            return config
        if self.function in PUBLIC_OPS.values():
            name = self.function.__name__
            config["function"] = {"module": "keras.ops", "class_name": "function", "config": name}
        elif isinstance(config["function"], str):
            config["function"] = {"module": "keras.activations", "class_name": "function", "config": config["function"]}
        return {key: value for key, value in config.items() if value is not None}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        function = config.get("function")
        if isinstance(function, dict) and str(function.get("module")).startswith(("keras.ops", "keras.src.ops")):
            config = config | {"function": PUBLIC_OPS.get(function["config"], function)}
        return super().from_config(config)
