"""The questions about dtypes and tensors that Keras answers under `backend`."""

from typing import Any

from mila import dtypes
from mila.defaults import defaults

__all__ = ["is_float_dtype", "is_int_dtype", "is_keras_tensor", "result_type", "standardize_dtype"]


def standardize_dtype(dtype: Any) -> str:
    """The name of a dtype, which may be a policy or another library's, or `floatx` for None."""
    if dtype is None:
        return defaults.floatx
    if dtype in (str, "str", "string"):
        return "string"
    if isinstance(name := getattr(dtype, "name", None), str):
        return standardize_dtype(name)
    return dtypes.standardize(str(dtype).removeprefix("torch.") if type(dtype).__module__ == "torch" else dtype)


def is_float_dtype(dtype: Any) -> bool:
    """Whether it is one of the floats."""
    return dtypes.is_float(standardize_dtype(dtype))


def is_int_dtype(dtype: Any) -> bool:
    """Whether it is one of the integers, signed or not."""
    return dtypes.is_integer(standardize_dtype(dtype))


def result_type(*kinds: Any) -> str:
    """The dtype of arithmetic between these. `int` and `float` stand for Python's numbers, which adapt to the rest."""
    fixed = [standardize_dtype(kind) for kind in kinds if kind is not int and kind is not float]
    result = dtypes.promote("bool", *fixed)
    if not kinds or (any(kind is float for kind in kinds) and not dtypes.is_float(result)):
        return defaults.floatx
    return "int32" if result == "bool" and len(fixed) < len(kinds) else result


def is_keras_tensor(x: object) -> bool:
    """Whether it is symbolic: from `Input`, or computed from one."""
    return hasattr(type(x), "record_op")
