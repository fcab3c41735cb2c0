import sys
from unittest import mock

import numpy as np
import pytest

from mila import ops
from mila.backend.core.operation import operations_of
from mila.backend.cpu.codegen.kernel import kernel
from mila.conformance import comparison
from mila.conformance.case import Differentiated, Forward
from mila.conformance.cases import CASES


@pytest.fixture(autouse=True)
def in_this_process(monkeypatch):
    monkeypatch.setattr(comparison, "_MOST_PROCESSES", 1)


def test_all_cases_agree_and_reach_every_kernel_of_the_cpu(monkeypatch, capsys):
    monkeypatch.setattr(comparison, "TOLERANCES", {"float32": comparison.TOLERANCES["float32"]})
    with mock.patch.object(kernel, "prepare", autospec=True, side_effect=kernel.prepare) as prepare:
        assert comparison.check(["cpu"])
    assert f"All {len(CASES)} comparisons agree" in capsys.readouterr().out
    used = {call.args[0] for call in prepare.call_args_list}
    modules = [module for name, module in sys.modules.items() if name.startswith("mila.backend.cpu.operations")]
    kernels = {name: x for module in modules for name, x in vars(module).items() if isinstance(x, kernel)}
    assert len(kernels) > 30
    assert [name for name, x in kernels.items() if x not in used] == []


@pytest.mark.parametrize("device", ["cuda"], indirect=True)
def test_all_cases_agree_on_a_gpu(device):
    assert comparison.check([device])


def skipping(self, *buffers):
    for buffer in buffers[:1]:
        self.context.clear(buffer)


def raising(self, *buffers):
    raise RuntimeError("no such instruction")


@pytest.mark.parametrize(
    ("method", "broken", "complaint"),
    [
        ("forward", skipping, "an error of 1.0e+00"),
        ("backward", skipping, "an error of"),
        ("forward", raising, "no such"),
    ],
)
def test_a_broken_kernel_is_named(method, broken, complaint, device, monkeypatch, capsys):
    cases = [Differentiated("linear", ops.fused.linear, [(5, 3), (3, 4), (4,)]), Forward("sine", ops.sin, [(3,)])]
    monkeypatch.setattr(comparison, "CASES", cases)
    monkeypatch.setattr(comparison, "TOLERANCES", {"float32": 1e-4})
    monkeypatch.setattr(operations_of(device)["linear"], method, broken)
    assert not comparison.check([device])
    printed = capsys.readouterr().out
    assert f"linear, on {device} in float32: " in printed and complaint in printed
    assert "1 of 2 comparisons failed" in printed


def test_nan_is_no_agreement():
    assert np.isnan(comparison._largest_error([np.ones(2), np.array([1, np.nan])], [np.ones(2), np.ones(2)]))
