"""What a nameless function comes back as."""

import inspect
from collections.abc import Sequence
from typing import Any, Self

from mila import config, ops, registry
from mila.dtypes import DTypeLike
from mila.graph import Tensor
from mila.initializers import Initializer
from mila.saving.configs.functions import steps


class StoredFunction:
    """Runs the first of its `cases` whose expectations the arguments meet. Each is one way through the original."""

    def __init__(self, name: str, parameters: list[str], cases: list[dict[str, Any]]) -> None:
        self.__name__, self.__module__ = name, "stored"  # It is a user's function, not one of mila's.
        self._parameters, self._cases = parameters, cases
        self._decoded = [([*map(steps.decode_step, case["steps"])], steps.decode(case["result"])) for case in cases]
        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
        self.__signature__ = inspect.Signature([inspect.Parameter(name, kind, default=None) for name in parameters])

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        bound = self.__signature__.bind(*args, **kwargs)
        bound.apply_defaults()
        surprise = "nothing"
        for its_steps, result in self._decoded:
            try:
                with config.assuming_channels_last():
                    return steps.run(its_steps, bound.args, result)
            except steps.UnexpectedError as error:
                surprise = str(error)
        raise ValueError(
            f"A `lambda` was stored for other inputs: it meets {surprise}. Build the model in "
            "code, and call `load_weights` with its file."
        )

    def get_config(self) -> dict[str, Any]:
        return {"name": self.__name__, "parameters": self._parameters, "cases": self._cases}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        return cls(**config)


class UnstoredInitializer(Initializer):
    """Takes the place of one that a file could not store. It serves only where the file has the values."""

    def __call__(self, shape: Sequence[int], dtype: DTypeLike = None) -> Tensor:
        if not registry.is_reading_file():
            raise ValueError("This layer's initializer was a `lambda` that its file could not store. Set a new one.")
        return ops.zeros(shape, dtype)
