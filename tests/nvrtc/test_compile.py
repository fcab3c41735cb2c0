"""Runs every CUDA operation's launcher without a GPU: kernels go through NVRTC, and their arguments are counted."""

import re
import struct
from contextlib import ExitStack
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

import mila
from mila import dtypes, ops
from mila.backend import Buffer, policy
from mila.backend.core import round_up
from mila.backend.cuda.codegen import compiler
from mila.backend.cuda.runtime import context, cublas, cudnn, kernel, memory, queue
from mila.conformance import cases as conformance
from mila.ops import fused
from tests.backend import test_attention, test_decoding, test_float8, test_fused, test_quantized, test_structured

ARCHITECTURES = {75: 64 << 10, 90: 227 << 10}
AROUND_CUDNN_ATTENTION = {"mask_to_bias", "find_first_keys", "blank_blind_queries"}
FOR_FLOAT8 = {"transpose_codes", "record_peaks", "from_logits_to_codes"}
launched = set()


def parameter_sizes(cubin):
    """From the EIATTR_KPARAM_INFO records of the cubin's only kernel."""
    records = (struct.unpack("<HHI", found) for found in re.findall(rb"\x04\x17\x0c\x00\0{4}(.{8})", cubin, re.DOTALL))
    sizes = {number: flags >> 18 for number, _, flags in records}
    return [sizes[number] for number in sorted(sizes)]


def registers(cubin):
    """For each thread, from the EIATTR_REGCOUNT records. They are given out in eights."""
    counts = re.findall(rb"\x04\x2f\x08\x00.\0{3}(.)\0{3}", cubin, re.DOTALL)
    return round_up(max(map(ord, counts)), 8)


class Module:
    def load(self, cubin):
        self.sizes, self.registers = parameter_sizes(cubin), registers(cubin)

    def get_function(self, symbol):
        def launch(grid, block, arguments, shared_bytes, stream):
            assert [argument.nbytes for argument in arguments] == self.sizes, symbol
            assert np.prod(block) <= min(1024, (1 << 16) // self.registers), symbol
            assert max(grid[1:], default=1) < 1 << 16
            launched.add(symbol)

        launch.ptr = 0
        return launch


class DryContext(context.CudaContext):
    def allocate(self, spec):
        return Buffer(spec.shape, spec.dtype, self, 1 << 20, owner=object())

    def describe(self):
        return f"sm_{self.architecture}"

    def upload(self, target, array):
        pass

    def read_all(self, sources):
        return [np.zeros(x.shape, dtypes.NUMPY[x.dtype]) for x in sources]


@pytest.fixture(scope="module")
def dry_gpus():
    with ExitStack() as stack:
        for module, name in (
            *((module, "runtime") for module in (context, memory, queue)),
            *((module, "cupy") for module in (context, kernel, memory, queue)),
            (cublas, "_plan"),
            (cublas, "scales_rows"),
            (cudnn, "Graph"),
            (cudnn, "_frontend"),
        ):
            stack.enter_context(mock.patch.object(module, name))
        kernel.cupy.cuda.Module = Module
        cudnn.Graph.return_value.workspace_bytes = 0
        cudnn.Graph.return_value.ops.sdpa.return_value = None, None
        policy.register_operations("cuda")
        gpus = {}
        for index, (architecture, shared_bytes) in enumerate(ARCHITECTURES.items()):
            properties = {"name": b"none", "major": architecture // 10, "minor": architecture % 10}
            properties |= {
                "multiProcessorCount": 100,
                "sharedMemPerBlockOptin": shared_bytes,
                "totalGlobalMem": 80 << 30,
            }
            with mock.patch.object(context, "_open", return_value=properties):
                gpus[f"cuda:{index}"] = DryContext(index)
        open_context = policy._context
        stack.enter_context(mock.patch.object(policy, "_context", lambda name: gpus.get(name) or open_context(name)))
        yield list(gpus)


def primitives(dtype):
    x, row = (ops.cast(np.ones(shape, "float32"), dtype) for shape in ((40, 3000), (3000,)))
    indices = ops.convert_to_tensor(np.arange(20, dtype="int32"))
    for name in ("add", "subtract", "multiply", "divide", "floor_divide", "mod", "power", "maximum", "less"):
        getattr(ops, name)(x, row)
    for name in ("abs", "exp", "log1p", "tanh", "erf", "round", "argsort", "cumsum", "transpose", "sum", "prod", "max"):
        getattr(ops, name)(x)
    ops.erfc(x), ops.cumprod(x, 1), ops.view(x, "uint8")
    if mila.dtypes.is_integer(dtype):
        (x & row) | (x ^ row), x << row, x >> row
    ops.sum(x, 0), ops.argmax(x, 1), ops.min(x, 1), ops.matmul(x, x.T), ops.concatenate([x, x]), ops.pad(x, 1)
    ops.take(x, indices, 0), ops.segment_sum(x[:20], indices, 27)
    mila.graph.primitives.scatter(x, x[:20], indices, axis=0)


def training_step(in_float8=False):
    inputs = mila.Input((8,), dtype="int32")
    model = mila.Model(inputs, mila.layers.Dense(5)(mila.layers.Dropout(0.1)(mila.layers.Embedding(900, 8)(inputs))))
    if in_float8:
        model.quantize("float8")
    model.compile(
        mila.optimizers.AdamW(global_clipnorm=1.0), mila.losses.SparseCategoricalCrossentropy(from_logits=True)
    )
    data = np.zeros((4, 8), "int32")
    with mock.patch.object(DryContext, "free_bytes", return_value=1 << 30):
        model.fit(data, data, verbose=0)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("number", range(len(ARCHITECTURES)), ids=[f"sm_{name}" for name in ARCHITECTURES])
def test_every_kernel_compiles_and_gets_its_arguments(dry_gpus, number):
    launched.clear()
    mila.config.set_tf32(True)
    with mila.device(dry_gpus[number]):
        gpu = mila.backend.get_context()
        narrow = gpu.half
        for dtype in ("float32", narrow):
            for case in (*test_fused.CASES, *test_attention.CASES):
                test_fused.value_and_gradients(case, *case.tensors(dtype))
            for case in test_decoding.CASES[:12]:
                case.run(*case.tensors(dtype))
            for coding in test_quantized.CODINGS[2:5]:
                test_quantized.look_up(coding, [0], dtype)
                for rows in test_quantized.ROWS[2:]:
                    test_quantized.run_product(coding, rows, dtype)
            for case in test_structured.CASES:
                if case.halves or dtype == "float32":
                    case.run(case.inputs(dtype), dtype)
            if gpu.supports("float8"):
                for transposed in (False, True):
                    test_float8.run_product((3, 7), 50, 33, dtype, transposed)
                test_float8.run_loss(3, 1008, 1000, dtype)
        for dtype in (narrow, "float32", "float64", "int32"):
            primitives(dtype)
        for dtype in (narrow, "float32", "float64", "int8", "uint8", "int32", "int64"):
            longest = ops.cast(np.ones((2, 20_000), "float32"), dtype)
            mila.graph.primitives.cumsum(longest, axis=1), mila.graph.primitives.argmax(longest, axis=1)
        fused.cutoff(*test_decoding.cutoff_inputs(7, True, 3))
        mila.mixed_precision.set_dtype_policy(f"mixed_{narrow}")
        training_step()
        training_step(gpu.supports("float8"))
        mila.jit(lambda x: ops.scan(lambda total, row: (total + row, total), x[0], x))(np.ones((300, 3), "float32"))
        gpu.time_each([lambda: fused.relu(ops.ones(3))], rounds=1)
    assert unused_kernels() == (set() if gpu.architecture >= 80 else AROUND_CUDNN_ATTENTION | FOR_FLOAT8)


@pytest.mark.filterwarnings("ignore")
def test_the_users_check_reaches_every_kernel(dry_gpus):
    with mila.device(dry_gpus[-1]), mock.patch.object(DryContext, "free_bytes", return_value=1 << 30):
        launched.clear()
        for case in conformance.CASES:
            case.results("bfloat16")
    assert unused_kernels() == {"read_clock"}


@pytest.mark.parametrize(
    "compute",
    [
        lambda x: ops.cast(ops.array(x), "bfloat16"),
        mila.jit(lambda x: ops.cast(ops.cast(x, "bfloat16"), "float32")),
        lambda x: ops.matmul(*[ops.array(x, "bfloat16")] * 2),
        lambda x: mila.layers.Dense(2, dtype="mixed_bfloat16")(x),
    ],
)
def test_a_gpu_without_bfloat16_says_what_to_use(compute, dry_gpus):
    with mila.device(dry_gpus[0]), pytest.raises(ValueError, match=r"sm_75.*cannot compute in bfloat16.*mixed_float16"):
        compute(np.ones((2, 2), "float32"))


def test_a_gpu_that_is_newer_than_nvrtc_gets_advice():
    with pytest.raises(RuntimeError, match=r"X1 \(sm_990\) is newer than NVRTC 1\d\.\d+.*Upgrade"):
        compiler.require_architecture(990, "X1")


def unused_kernels():
    sources = "".join(path.read_text() for path in Path(compiler.__file__).parents[1].rglob("*.cu"))
    declared = set(re.findall(r"__global__ void\s+(?:__launch_bounds__\([^)]*\)\s+)?(\w+)\(", sources))
    assert len(declared) == sources.count("__global__")
    return {name for name in declared if not any(f"{len(name)}{name}" in symbol for symbol in launched)}
