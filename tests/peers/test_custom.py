"""Users' own code in an ONNX file."""

import numpy as np
import onnxruntime
import pytest

import mila
from mila import layers, ops
from tests.ops.test_kernels import X, marked


def model_with(function):
    inputs = mila.Input((5,))
    return mila.Model(inputs, function(inputs))


def test_a_custom_op_is_exported_as_its_body_and_print_is_dropped(tmp_path, capsys):
    def call(x):
        ops.print("noise", mila.random.normal((), seed=1))
        return marked(x, factor=3)

    model_with(lambda x: marked(ops.print(layers.Lambda(call)(x)))).export(path := tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(path)
    np.testing.assert_allclose(session.run(None, {session.get_inputs()[0].name: X})[0], 6 * X, rtol=1e-6)
    assert "noise" not in capsys.readouterr().out


def test_a_numpy_function_is_refused(tmp_path):
    with pytest.raises(NotImplementedError, match="`numpy_function`"):
        model_with(lambda x: ops.numpy_function(np.sin, x)).export(tmp_path / "model.onnx")
    assert list(tmp_path.iterdir()) == []
