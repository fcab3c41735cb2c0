"""What the rest of TensorFlow's names say: that they are not there, and what to use."""

from functools import cache
from typing import Any, NoReturn

from mila import dtypes, ops

_INSTEAD = {
    "function": "`mila.jit`",
    "constant": "`keras.ops.array`",
    "concat": "`keras.ops.concatenate`",
    "range": "`keras.ops.arange`",
    "gather": "`keras.ops.take`",
    "clip_by_value": "`keras.ops.clip`",
    "py_function": "`keras.ops.numpy_function`",
    "Variable": "`keras.Variable`",
    "Module": "`keras.Layer`",
    "TensorSpec": "`tf.data.TensorSpec`",
    "random": "`keras.random`, and `keras.utils.set_random_seed`",
    "nest": "`keras.tree`",
    "saved_model": "`model.save` or `model.export`",
    "train": "`model.save_weights` or `keras.callbacks.BackupAndRestore`",
    "summary": "`keras.callbacks.TensorBoard`",
    "distribute": "`keras.distribution.DataParallel`",
    "io": "`pathlib` and `keras.utils.load_img`, which also work inside `Dataset.map`",
    "strings": "Python's `str`, which also works inside `Dataset.map`",
    **dict.fromkeys(("config", "device", "test"), "`mila.get_device` and `mila.device`"),
    **{name: f"`keras.{name}`" for name in ("initializers", "losses", "metrics", "optimizers")},
    **{name: f'the string "{name}"' for name in (*dtypes.NUMPY, "string")},
}
_TYPES = ("Tensor", "RaggedTensor", "SparseTensor")


def _message(name: str) -> str:
    op = name.removeprefix("reduce_")
    among_ops = f"`keras.ops.{op}`" if op in ops.__all__ else "`keras.ops`, or NumPy"
    instead = _INSTEAD.get(name.partition(".")[0], among_ops)
    return f"`tf.{name}` is not there, since mila stands in for TensorFlow's `keras` and `data` only. Use {instead}."


@cache
def attribute(name: str) -> type:
    """Annotations and `isinstance` may name the classes of tensors, though no object is one."""
    if name not in _TYPES:
        raise AttributeError(_message(name))

    def refuse(*_: object, **__: object) -> NoReturn:
        raise TypeError(_message(name))

    return type(name, (), {"__new__": refuse})


class Finder:
    """For `from tensorflow import name`, which would drop the message of an `AttributeError`."""

    def find_spec(self, name: str, *_: Any) -> None:
        package, _dot, rest = name.partition(".")
        if package == "tensorflow" and not rest.startswith(("keras.", "data.")):
            raise ImportError(_message(rest))
