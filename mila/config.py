"""Settings that hold for the whole process."""

import gc
from dataclasses import dataclass

from mila import checks, dtype_policies, dtypes, naming
from mila.dtype_policies import DTypePolicy

__all__ = [
    "backend",
    "dtype_policy",
    "epsilon",
    "floatx",
    "image_data_format",
    "set_dtype_policy",
    "set_floatx",
    "set_image_data_format",
    "set_tf32",
    "tf32",
]

DATA_FORMATS = ("channels_last", "channels_first")


@dataclass
class _Settings:
    floatx: str = "float32"
    data_format: str = "channels_last"
    policy: DTypePolicy | None = None
    tf32: bool = True


settings = _Settings()


def backend() -> str:
    """Always `"mila"`: there is no other framework underneath."""
    return "mila"


def epsilon() -> float:
    """The small number that keeps logarithms and quotients finite."""
    return 1e-7


def image_data_format() -> str:
    """Where images have their channels, for layers and ops that are given no `data_format`."""
    return settings.data_format


def set_image_data_format(data_format: str) -> None:
    """Sets that to `"channels_last"` or `"channels_first"`."""
    settings.data_format = checks.one_of("set_image_data_format", "data_format", data_format, DATA_FORMATS)


def floatx() -> str:
    """The default float dtype."""
    return settings.floatx


def set_floatx(value: str) -> None:
    """Sets the default float dtype."""
    if value not in dtypes.FLOATS:
        raise ValueError(f"floatx must be one of {', '.join(dtypes.FLOATS)}, but got {value!r}.")
    settings.floatx = value


def dtype_policy() -> DTypePolicy:
    """The policy that new layers take unless they are given a `dtype`."""
    return settings.policy or DTypePolicy(settings.floatx)


def set_dtype_policy(policy: DTypePolicy | str | None) -> None:
    """Sets the policy of layers made from now on, such as `"mixed_bfloat16"`."""
    chosen = None if policy is None else dtype_policies.get(policy)
    if chosen is not None and chosen.quantization_mode:
        raise ValueError(f"The global policy cannot be {chosen.name!r}. Train in floats, and call `model.quantize`.")
    settings.policy = chosen


def tf32() -> bool:
    """Whether large float32 products on a GPU may round their operands to TF32."""
    return settings.tf32


def set_tf32(enabled: bool) -> None:
    """Allows or forbids TF32. It is allowed at first, as in Keras's backends."""
    settings.tf32 = bool(enabled)


def clear_session(free_memory: bool = True) -> None:
    """Restarts the numbering of layer names, resets the dtype policy, and frees the models that were dropped."""
    naming.reset()
    settings.policy = None
    if free_memory:
        gc.collect()
