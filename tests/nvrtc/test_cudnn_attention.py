"""cuDNN accepts attention's graphs as far as it can without a GPU, and each tensor gets a buffer that holds it."""

from functools import partial
from unittest import mock

import pytest

from mila.backend import Buffer
from mila.backend.contracts.attention import Attention
from mila.backend.cuda.operations.cudnn_attention import Problem, ThroughCudnn
from mila.backend.cuda.runtime import cudnn


def buffer(shape, dtype="bfloat16"):
    return shape and Buffer(shape, dtype, None)


@pytest.mark.parametrize(
    ("shapes", "mask_shape", "learns", "dropout"),
    [
        ([(2, 128, 3, 4, 64), None, None], (2, 1, 1, 128), False, 0.1),
        ([(2, 130, 4, 2, 64), None, None], None, False, 0.1),
        ([(2, 130, 4, 64), (2, 200, 2, 2, 64), None], (1, 4, 130, 200), False, 0.0),
        ([(2, 130, 4, 64), (2, 200, 2, 2, 64), None], (2, 4, 130, 200), True, 0.1),
        ([(2, 130, 4, 64), (2, 200, 1, 64), (2, 200, 1, 64)], None, False, 0.0),
    ],
)
def test_buffers_fit_the_graphs(shapes, mask_shape, learns, dropout):
    declared, runs = [], []
    types = {cudnn.Graph._type(None, name): name for name in ("bfloat16", "float32", "int64")}

    def build(graph, tf32):
        graph.workspace_bytes = 0
        for tensor in graph._tensors:
            extent = 1 + sum((n - 1) * step for n, step in zip(tensor.get_dim(), tensor.get_stride(), strict=True))
            declared.append((extent, types[tensor.get_data_type()]))
        graph.ops.validate()
        graph.ops.build_operation_graph()

    operation = mock.Mock(dtype="bfloat16", training=True, scratch=buffer, saved=partial(buffer, dtype="float32"))
    operation.context.architecture = 90
    operands, mask, key = (
        tuple(map(buffer, shapes)),
        buffer(mask_shape, "bfloat16" if learns else "bool"),
        Buffer((), "int64", None),
    )
    sizes, frontend = Attention.of(*operands), cudnn._frontend()
    out = buffer((sizes.batch, sizes.queries, sizes.heads, sizes.value_depth))
    with (
        mock.patch.object(cudnn, "_handle", return_value=None),
        mock.patch.object(frontend, "pygraph", partial(frontend.pygraph, sm_version=90)),
        mock.patch.multiple(cudnn.Graph, build=build, run=lambda graph, workspace, *buffers: runs.extend(buffers)),
    ):
        kernels = ThroughCudnn.where_faster(
            operation, Problem(sizes, mask_shape, learns, learns, False, 0.125, 0.0, dropout)
        )
        kernels.forward(out, operands, mask, key, None)
        for dmask in (None, mask) if learns else (None,):
            kernels.backward((operands[0], None, None), dmask, out, operands, mask, key, out, None)
    for (extent, dtype), given in zip(declared, runs, strict=True):
        assert given.dtype == dtype
        assert given.size >= extent
