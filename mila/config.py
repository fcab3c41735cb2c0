"""Settings that hold for the whole process."""

import gc
from contextlib import AbstractContextManager

from mila import checks, dtype_policies, dtypes, naming
from mila.defaults import defaults
from mila.dtype_policies import DTypePolicy
from mila.registry import marks

__all__ = [
    "backend",
    "disable_flash_attention",
    "disable_interactive_logging",
    "disable_traceback_filtering",
    "dtype_policy",
    "enable_flash_attention",
    "enable_interactive_logging",
    "enable_traceback_filtering",
    "enable_unsafe_deserialization",
    "epsilon",
    "floatx",
    "image_data_format",
    "is_flash_attention_enabled",
    "is_interactive_logging_enabled",
    "is_traceback_filtering_enabled",
    "set_dtype_policy",
    "set_epsilon",
    "set_floatx",
    "set_image_data_format",
    "set_tf32",
    "tf32",
]

DATA_FORMATS = (marks.CHANNELS_LAST, marks.CHANNELS_FIRST)


def backend() -> str:
    """Always `"mila"`: there is no other framework underneath."""
    return "mila"


def epsilon() -> float:
    """The small number that keeps logarithms and quotients finite."""
    return defaults.epsilon


def set_epsilon(value: float) -> None:
    """Sets that number, which is 1e-7 at first."""
    defaults.epsilon = checks.number("set_epsilon", "value", value, "[0, 1)")


def image_data_format() -> str:
    """Where images have their channels, for layers and ops that are given no `data_format`.

    Within a layer of your own that was made with the channels first, or loaded from mila's file, it is that layer's.
    """
    return next((name for name in DATA_FORMATS if name in marks.in_force()), defaults.data_format)


def set_image_data_format(data_format: str) -> None:
    """Sets that to `"channels_last"` or `"channels_first"`."""
    defaults.data_format = checks.one_of("set_image_data_format", "data_format", data_format, DATA_FORMATS)


def assuming_channels_last() -> AbstractContextManager[None]:
    """Inside a `with` block, whatever was set. For code that knows how its images lie, and for what a file holds."""
    return marks.applying([marks.CHANNELS_LAST])


def floatx() -> str:
    """The default float dtype."""
    return defaults.floatx


def set_floatx(value: str) -> None:
    """Sets the default float dtype."""
    if value not in dtypes.FLOATS:
        raise ValueError(f"floatx must be one of {', '.join(dtypes.FLOATS)}, but got {value!r}.")
    defaults.floatx = value


def dtype_policy() -> DTypePolicy:
    """The policy that new layers take unless they are given a `dtype`."""
    return dtype_policies.get(None)


def set_dtype_policy(policy: DTypePolicy | str | None) -> None:
    """Sets the policy of layers made from now on, such as `"mixed_bfloat16"`."""
    chosen = None if policy is None else dtype_policies.get(policy)
    if chosen is not None and chosen.quantization_mode:
        raise ValueError(f"The global policy cannot be {chosen.name!r}. Train in floats, and call `model.quantize`.")
    defaults.policy = chosen


def tf32() -> bool:
    """Whether large float32 products on a GPU may round their operands to TF32."""
    return defaults.tf32


def set_tf32(enabled: bool) -> None:
    """Allows or forbids TF32. It is allowed at first, as in Keras's backends."""
    defaults.tf32 = bool(enabled)


def is_interactive_logging_enabled() -> bool:
    """Whether progress and summaries are printed."""
    return defaults.prints


def enable_interactive_logging() -> None:
    """Prints progress and summaries, as at first."""
    defaults.prints = True


def disable_interactive_logging() -> None:
    """Sends progress and summaries to the logger `mila`, line by line, at the level INFO."""
    defaults.prints = False


def is_flash_attention_enabled() -> bool:
    """As it was last set. Attention is fused either way."""
    return defaults.flash_attention


def enable_flash_attention() -> None:
    """Changes only what `is_flash_attention_enabled` says."""
    defaults.flash_attention = True


def disable_flash_attention() -> None:
    """Changes only what `is_flash_attention_enabled` says."""
    defaults.flash_attention = False


def is_traceback_filtering_enabled() -> bool:
    """As it was last set. Tracebacks are whole either way."""
    return defaults.filters_tracebacks


def enable_traceback_filtering() -> None:
    """Changes only what `is_traceback_filtering_enabled` says."""
    defaults.filters_tracebacks = True


def disable_traceback_filtering() -> None:
    """Changes only what `is_traceback_filtering_enabled` says."""
    defaults.filters_tracebacks = False


def enable_unsafe_deserialization() -> None:
    """Changes nothing: mila's files hold lambdas as data, and no file ever runs code."""


def clear_session(free_memory: bool = True) -> None:
    """Restarts the numbering of layer names, resets the dtype policy, and frees the models that were dropped."""
    naming.reset()
    defaults.policy = None
    if free_memory:
        gc.collect()
