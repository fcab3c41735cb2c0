import numpy as np
import pytest
from numpy.testing import assert_allclose

from mila import constraints

W = np.array([[3, 0.5, 0], [-4, 0, 0]], "float32")


@pytest.mark.parametrize(
    ("constraint", "expected"),
    [
        ("non_neg", [[3, 0.5, 0], [0, 0, 0]]),
        ("max_norm", W * [0.4, 1, 1]),
        ("unit_norm", W * [0.2, 2, 1]),
        (constraints.UnitNorm(axis=[0, 1]), W / 25.25**0.5),
        (constraints.MinMaxNorm(1, 3, rate=0.5), W * [0.8, 1.5, 1]),
    ],
)
def test_projections_survive_a_config(constraint, expected, device):
    restored = constraints.deserialize(constraints.serialize(constraints.get(constraint)))
    assert_allclose(restored(W), expected, rtol=1e-6)


def test_an_empty_range_is_refused():
    with pytest.raises(ValueError, match="max_value"):
        constraints.MinMaxNorm(min_value=2, max_value=1)


def test_a_method_named_call_is_not_passed_over():
    class Mine(constraints.Constraint):
        def call(self, w):
            return w

    with pytest.raises(TypeError, match="`__call__`"):
        Mine()(np.ones(2))
