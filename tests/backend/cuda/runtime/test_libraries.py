"""What serves where cuDNN or cuBLASLt does not."""

import pytest

from mila.ops import fused
from tests.backend import test_attention, test_float8, test_fused, test_structured

pytestmark = [pytest.mark.parametrize("device", ["cuda"], indirect=True), pytest.mark.usefixtures("without_tf32")]
PRODUCTS = fused.linear, fused.matmul_bias_relu, fused.matmul_bias_gelu


@pytest.fixture(params=[ImportError("No module named 'cudnn'"), RuntimeError("Unable to load any libcudart.so.*")])
def without_cudnn(request, device, monkeypatch):
    from mila.backend.cuda.runtime import cudnn

    def fail():
        raise request.param

    monkeypatch.setattr(cudnn, "_frontend", fail)
    monkeypatch.setattr(cudnn, "_built_if_possible", cudnn._built_if_possible.__wrapped__)
    monkeypatch.setattr("mila.graph.eager._prepared", {})
    with pytest.warns(UserWarning, match=f"cuDNN does not work.*{request.param}"):
        yield


@pytest.fixture
def without_epilogues(device, monkeypatch):
    from mila.backend.cuda.runtime import cublas

    choose, refused = cublas._Plan._choose, []

    def only_plain(plan, workspace_bytes):
        return choose(plan, workspace_bytes) if plan._problem.epilogue == "DEFAULT" else refused.append(plan)

    monkeypatch.setattr(cublas._Plan, "_choose", only_plain)
    monkeypatch.setattr(cublas, "_plan", cublas._Plan)
    yield
    assert refused


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize(
    "case",
    [
        test_structured.conv((5, 7, 6, 13), (3, 2, 13, 37), padding="same", relu=True),
        test_structured.conv((2, 6, 5, 6), (3, 2, 2, 15), padding="same", twice=True),
        test_structured.transposed((3, 4, 5, 7), (3, 3, 18, 7), 2, "same"),
    ],
    ids=str,
)
def test_convolutions_without_cudnn(case, dtype, device, without_cudnn, monkeypatch):
    monkeypatch.setattr("mila.backend.cuda.operations.structured.unfolded.is_cheap", lambda *_: False)
    test_structured.test_kernel_agrees_with_body(case, dtype, device)


def test_attention_without_cudnn(without_cudnn):
    case = test_attention.attention((2, 128, 3, 2, 64), causal=True)
    test_fused.compare_with_body(case, "bfloat16", test_fused.TOLERANCE["bfloat16"])


def test_an_engine_that_wants_too_much_memory_is_passed_over(device, monkeypatch):
    from mila.backend.cuda.runtime import cudnn

    monkeypatch.setattr(cudnn, "_WORKSPACE_SHARE", 1e-9)
    monkeypatch.setattr(cudnn, "_built_if_possible", cudnn._built_if_possible.__wrapped__)
    graphs, built = [], cudnn._built
    monkeypatch.setattr(cudnn, "_built", lambda *problem: graphs.append(built(*problem)) or graphs[-1])
    case = test_attention.attention((2, 256, 3, 2, 48), causal=True)
    test_fused.compare_with_body(case, "bfloat16", test_fused.TOLERANCE["bfloat16"])
    assert None in graphs


@pytest.mark.parametrize("dtype", test_fused.TOLERANCE)
def test_products_without_epilogues(dtype, without_epilogues):
    for case in test_fused.CASES:
        if case.op in PRODUCTS and case.inputs[0] in ((3, 5, 33), (256, 64)) and case.op is not fused.matmul_bias_relu:
            test_fused.compare_with_body(case, dtype, test_fused.TOLERANCE[dtype])


def test_relu_and_float8_without_epilogues(without_epilogues):
    case = test_fused.Case(fused.matmul_bias_relu, ((211, 523), (523, 45), (45,)))
    test_fused.compare_with_body(case, "float32", test_fused.TOLERANCE["float32"])
    test_float8.assert_close(*test_float8.run_product((3, 7), 50, 33, "bfloat16", False), "bfloat16")
