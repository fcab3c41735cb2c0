"""cuDNN's graph API: built graphs that run on buffers, with deterministic engines only."""

import importlib
import os
import warnings
from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from typing import Any

from cuda.pathfinder import load_nvidia_dynamic_lib

from mila import dtypes
from mila.backend.core import Buffer
from mila.backend.cuda.runtime.context import CudaContext

_TYPES = {"float32": "FLOAT", "float16": "HALF", "bfloat16": "BFLOAT16", "int64": "INT64"}
_WORKSPACE_SHARE = 1 / 8
"""Of the GPU's memory. An engine may ask for a workspace that grows with the square of a length."""


@cache
def _frontend() -> Any:
    """Left alone, the package asks the system for CUDA's runtime, and finds none or that of another major version."""
    if runtime := load_nvidia_dynamic_lib("cudart").abs_path:
        os.environ.setdefault("CUDNN_FRONTEND_CUDART_LIB_NAME", runtime)
    load_nvidia_dynamic_lib("cudnn")
    return importlib.import_module("cudnn")


@cache
def _handle(context: CudaContext) -> int:
    context.activate()
    return int(_frontend().create_handle())


class Graph:
    """`run` takes a buffer for each `input` and `output`, in the order in which they were declared."""

    def __init__(self, context: CudaContext, dtype: str) -> None:
        self._context, self._dtype, self._tensors = context, dtype, list[Any]()
        wide = self._type("float32")
        self.ops = _frontend().pygraph(
            io_data_type=self._type(dtype), intermediate_data_type=wide, compute_data_type=wide, handle=_handle(context)
        )

    def _type(self, dtype: str | None) -> Any:
        return getattr(_frontend().data_type, _TYPES[dtype or self._dtype])

    def input(self, shape: Sequence[int], strides: Sequence[int], dtype: str | None = None) -> Any:
        self._tensors.append(self.ops.tensor(dim=list(shape), stride=list(strides), data_type=self._type(dtype)))
        return self._tensors[-1]

    def output(self, tensor: Any, shape: Sequence[int], strides: Sequence[int], dtype: str | None = None) -> None:
        tensor.set_output(True).set_dim(list(shape)).set_stride(list(strides)).set_data_type(self._type(dtype))
        self._tensors.append(tensor)

    def build(self, tf32: bool) -> None:
        cudnn = _frontend()
        notes = cudnn.numerical_note
        refused = [notes.NONDETERMINISTIC, notes.REDUCED_PRECISION_REDUCTION]
        if self._dtype not in dtypes.HALVES and not tf32:
            refused += [notes.TENSOR_CORE, notes.DOWN_CONVERT_INPUTS]
        self.ops.validate()
        self.ops.build_operation_graph()
        self.ops.create_execution_plans([cudnn.heur_mode.A, cudnn.heur_mode.FALLBACK])
        self.ops.deselect_numeric_notes(refused)
        self.ops.deselect_workspace_greater_than(int(_WORKSPACE_SHARE * self._context.total_bytes))
        self.ops.check_support()
        self.ops.build_plans()
        self.workspace_bytes: int = self.ops.get_workspace_size()

    def run(self, workspace: Buffer, *buffers: Buffer) -> None:
        addresses = {tensor: buffer.address for tensor, buffer in zip(self._tensors, buffers, strict=True)}
        handle, workspace_address = _handle(self._context), workspace.address

        def launch(stream: Any) -> None:
            _frontend().set_stream(handle=handle, stream=stream.ptr)
            self.ops.execute(addresses, workspace_address, handle=handle)

        self._context.queue.enqueue(launch)


def graph_for(
    context: CudaContext, dtype: str, describe: Callable[..., None], *problem: Any, tf32: bool = False
) -> Graph | None:
    """The graph that `describe(graph, *problem)` declares, or None if cuDNN has no engine for it or does not work."""
    return _built_if_possible(context, tf32, dtype, describe, problem)


@lru_cache(maxsize=512)
def _built_if_possible(*arguments: Any) -> Graph | None:
    try:
        return _built(*arguments)
    except (ImportError, OSError, RuntimeError) as error:
        cause = str(error).strip().partition("\n")[0]
        warnings.warn(
            f"cuDNN does not work, so large convolutions and 16-bit attention use mila's slower kernels. {cause}",
            stacklevel=1,
        )
        return None


def _built(context: CudaContext, tf32: bool, dtype: str, describe: Callable[..., None], problem: Any) -> Graph | None:
    graph = Graph(context, dtype)
    try:
        describe(graph, *problem)
        graph.build(tf32)
    except _frontend().cudnnGraphNotSupportedError:
        return None
    return graph
