import numpy as np
import pytest

from mila import ops, regularizers

W = np.array([[3, -4], [0, 2]], "float32")


@pytest.mark.parametrize(
    ("regularizer", "expected"),
    [
        ("l1", 0.09),
        ("l2", 0.29),
        ("l1_l2", 0),
        (regularizers.L1L2(1, 2), 67),
        (regularizers.OrthogonalRegularizer(2), 1.6),
        (regularizers.OrthogonalRegularizer(1, "columns"), 4 / 20**0.5),
    ],
)
def test_penalties_survive_a_config(regularizer, expected, device):
    restored = regularizers.deserialize(regularizers.serialize(regularizers.get(regularizer)))
    assert float(restored(W)) == pytest.approx(expected)


def test_16_bit_weights_cannot_overflow_the_penalty(device):
    assert float(regularizers.L2(1)(ops.full((2,), 256, "float16"))) == 2 * 256**2


@pytest.mark.parametrize("factor", [-1, float("nan"), "0.1"])
def test_a_senseless_factor_is_refused(factor):
    with pytest.raises(ValueError, match="L2 needs `l2`"):
        regularizers.L2(factor)


def test_a_method_named_call_is_not_passed_over():
    class Mine(regularizers.Regularizer):
        def call(self, w):
            return w

    with pytest.raises(TypeError, match="`__call__`"):
        Mine()(np.ones(2))
