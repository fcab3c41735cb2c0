"""A draft as the bytes of an ONNX file."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from mila.export.draft import BEGIN, END, Draft, OnnxStep, Port, exported
from mila.extras import require
from mila.release import __version__

OPSET = 18
"""The version of ONNX's operators that the translations are written for. Later ones read them alike."""
_LARGEST_WEIGHTS = 2_100_000_000
"""A protobuf message ends at 2 GiB, and the steps need some of that."""


def serialized(draft: Draft, name: str, opset: int) -> bytes:
    helper, numpy_helper = (require(f"onnx.{module}", "onnx") for module in ("helper", "numpy_helper"))
    subgraphs: dict[str, tuple[str, Any]] = {}

    def node(step: OnnxStep) -> Any:
        attributes = {
            key: helper.np_dtype_to_tensor_dtype(value) if isinstance(value, np.dtype) else value
            for key, value in step.attributes.items()
        }
        attributes |= dict(subgraphs[name] for name in step.inputs if name in subgraphs)
        inputs = [name for name in step.inputs if name not in subgraphs]
        return helper.make_node(step.type, inputs, step.outputs, step.outputs[0], step.owner, **attributes)

    def nodes(steps: Iterable[OnnxStep]) -> list[Any]:
        """Puts the steps between each `BEGIN` and its `END` into `subgraphs`."""
        open_graphs: list[list[Any]] = [[]]
        begins = []
        for step in steps:
            if step.type == BEGIN:
                open_graphs.append([])
                begins.append(step)
            elif step.type == END:
                begin, (name,) = begins.pop(), step.outputs
                inputs = declared(zip(begin.outputs[1:], begin.attributes["ports"], strict=True))
                outputs = declared(zip(step.inputs[1:], step.attributes["ports"], strict=True))
                subgraphs[name] = step.attributes["role"], helper.make_graph(open_graphs.pop(), name, inputs, outputs)
            else:
                open_graphs[-1].append(node(step))
        return open_graphs[0]

    def declared(ports: Iterable[tuple[str, Port]]) -> list[Any]:
        return [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(exported(dtype)), shape)
            for name, (dtype, shape) in ports
        ]

    size = sum(weight.size * exported(weight.dtype).itemsize for weight in draft.weights.values())
    if size > _LARGEST_WEIGHTS:
        raise ValueError(f"Cannot export '{name}': its weights take {size / 1e9:.1f} GB, and an ONNX file holds 2.1.")
    weights = {key: weight.numpy().astype(exported(weight.dtype), copy=False) for key, weight in draft.weights.items()}
    arrays = [numpy_helper.from_array(array, key) for key, array in (weights | draft.constants).items()]
    inputs, outputs = declared(draft.inputs.items()), declared(draft.outputs.items())
    graph = helper.make_graph(nodes(draft.steps), name, inputs, outputs, arrays)
    model = helper.make_model_gen_version(
        graph, opset_imports=[helper.make_opsetid("", opset)], producer_name="mila", producer_version=__version__
    )
    return bytes(model.SerializeToString())
