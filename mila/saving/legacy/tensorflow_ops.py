"""TensorFlow functions that Keras 2 recorded between layers, as the ops that Keras 3 would record."""

import re
from typing import Any

from mila.registry.names import LOAD_WEIGHTS
from mila.saving.configs import Config

CLASSES = ("TFOpLambda", "SlicingOpLambda")

_SAME_NAME = """abs add cast cos elu exp expand_dims gelu leaky_relu log log_softmax matmul maximum minimum multiply
    negative ones_like relu relu6 reshape rsqrt selu sigmoid silu sin softmax softplus split sqrt square squeeze stack
    subtract tanh tile transpose zeros_like"""
_OPS = {
    **{name: name for name in _SAME_NAME.split()},
    **{f"reduce_{name}": name for name in ("max", "mean", "min", "prod", "std", "sum")},
    **dict.fromkeys(("divide", "truediv"), "divide"),
    "bias_add": "add",
    "clip_by_value": "clip",
    "concat": "concatenate",
    "getitem": "get_item",
    "pow": "power",
}
_ARGUMENTS = {
    **dict.fromkeys(("y", "b", "bias"), "x2"),
    "alpha": "negative_slope",
    "clip_value_max": "x_max",
    "clip_value_min": "x_min",
    "multiples": "repeats",
    "num_or_size_splits": "indices_or_sections",
    "perm": "axes",
    "shape": "newshape",
}
_DEFAULTS: dict[str, Config] = {"gelu": {"approximate": False}}


def upgrade(layer: Config) -> Config:
    """`layer` has its calls in Keras 3's notation already."""
    function = layer["config"]["function"]
    op = _OPS.get(re.sub(r"^(compat\.v1\.)?((math|nn|linalg|__operators__)\.)?", "", function))
    if op is None:
        raise ValueError(f"'{layer['name']}' calls `tf.{function}`, which mila cannot translate. {LOAD_WEIGHTS}")
    return layer | {
        "module": "keras.src.ops",
        "class_name": op.title().replace("_", ""),
        "config": {"name": layer["name"]},
        "inbound_nodes": [_upgrade_call(op, call["args"], call["kwargs"]) for call in layer["inbound_nodes"]],
    }


def _upgrade_call(op: str, args: list[Any], given: Config) -> Config:
    if op == "get_item":
        key = given["slice_spec"] if isinstance(given["slice_spec"], list) else [given["slice_spec"]]
        return {"args": [*args, [_upgrade_index(index) for index in key]], "kwargs": {}}
    kwargs = {_ARGUMENTS.get(name, name): value for name, value in given.items() if name != "name"}
    if isinstance(sizes := kwargs.get("indices_or_sections"), list):
        if min(sizes[:-1], default=0) < 0:
            raise ValueError(f"mila cannot translate `tf.split` into the sizes {sizes}.")
        kwargs["indices_or_sections"] = [sum(sizes[:end]) for end in range(1, len(sizes))]
    return {"args": args, "kwargs": _DEFAULTS.get(op, {}) | kwargs}


def _upgrade_index(index: Any) -> Any:
    return {"class_name": "__slice__", "config": index} if isinstance(index, dict) and "start" in index else index
