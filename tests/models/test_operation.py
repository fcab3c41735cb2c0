import numpy as np
from numpy.testing import assert_allclose

import mila
from mila import layers, ops

X = np.arange(6, dtype="float32").reshape(2, 3)


@mila.saving.register_keras_serializable("tests")
class Shift(mila.Operation):
    def __init__(self, by, name=None):
        super().__init__(name=name)
        self.by = by

    def call(self, x):
        return x + self.by


def test_an_operation_keeps_its_dtypes_and_is_saved(tmp_path):
    mila.config.set_dtype_policy("mixed_float16")
    assert Shift(2)(X).dtype == "float32"
    mila.Model(x := mila.Input((3,), dtype="float32"), Shift(2)(x)).save(tmp_path / "m.keras")
    assert_allclose(mila.saving.load_model(tmp_path / "m.keras")(X), X + 2)


def test_a_function_repeats_its_calls_on_values_and_symbols():
    a, b, dense = mila.KerasTensor((None, 3)), mila.KerasTensor((None, 3)), layers.Dense(2)
    function = mila.Function({"a": a, "b": b}, [dense(a * b), ops.sum(a, 1)])
    product, total = function({"a": X, "b": X + 1})
    assert_allclose(product, dense(X * (X + 1)))
    assert_allclose(total, X.sum(1))
    model = mila.Model(x := mila.Input((3,)), function({"a": x, "b": x}))
    assert model.output_shape == [(None, 2), (None,)] and len(model.weights) == 2
