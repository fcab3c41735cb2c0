"""What the table's random matrices do not show: failures, special gradients, and host ops inside programs."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import mila
from mila import layers, ops, tree

SINGULAR = np.arange(1, 10, dtype="float32").reshape(3, 3)
RANDOM = np.random.default_rng(0).normal(size=(4, 3, 3)).astype("float32")
DEFINITE = RANDOM @ RANDOM.swapaxes(1, 2) + np.eye(3, dtype="float32")
FUNCTIONS = {
    **{name: getattr(ops, name) for name in ("cholesky", "cholesky_inverse", "det", "eigh", "inv", "logdet")},
    **{name: getattr(ops, name) for name in ("lu_factor", "pinv", "qr", "slogdet", "svd")},
    "solve": lambda x: ops.solve(x, x[..., 0] + 1),
    "solve_triangular": lambda x: ops.solve_triangular(x, x + 1, lower=True),
    "lstsq": lambda x: ops.lstsq(x, x + 1, rcond=1e-4),
    "norm": lambda x: ops.norm(x, "nuc", (-2, -1)),
    "matrix_power": lambda x: ops.matrix_power(x, -2),
}
functions = pytest.mark.parametrize("function", FUNCTIONS.values(), ids=FUNCTIONS)


def gradient(function, x):
    with mila.GradientTape() as tape:
        total = sum(ops.sum(ops.sin(y)) for y in tree.flatten(function(x)))
    return tape.gradient(total, x)


def assert_all_close(found, expected):
    for got, wanted in zip(tree.flatten(found), tree.flatten(expected), strict=True):
        assert_allclose(got, wanted, rtol=1e-4, atol=1e-5)


@functions
def test_a_matrix_with_a_nan_gives_nan_and_spoils_no_other(function, device):
    spoilt = np.concatenate([np.full((1, 3, 3), np.nan, "float32"), DEFINITE])
    found = [np.asarray(y) for y in tree.flatten(function(ops.array(spoilt)))]
    assert np.isnan(found[0][0]).all()
    assert_all_close([y[1:] for y in found], function(ops.array(DEFINITE)))


@functions
def test_second_derivatives(function, device):
    x, direction = ops.array(DEFINITE[:2], "float64"), ops.array(RANDOM[:2], "float64")
    with mila.GradientTape() as tape:
        slope = ops.sum(gradient(function, x) * direction)
    above, below = (gradient(function, x + step * direction) for step in (1e-6, -1e-6))
    assert_allclose(tape.gradient(slope, x), (above - below) / 2e-6, rtol=1e-4, atol=1e-6)


@functions
def test_a_model_of_any_size_is_saved_by_names(function, tmp_path, device):
    x = mila.Input((None, None))
    mila.Model(x, function(x)).save(tmp_path / "model.keras")
    model = mila.saving.load_model(tmp_path / "model.keras")
    assert_all_close(model.predict(DEFINITE, verbose=0), function(ops.array(DEFINITE)))


@pytest.mark.parametrize("loop", [ops.map, ops.vectorized_map])
def test_in_a_loop(loop, device):
    def function(x):
        return ops.solve(ops.cholesky(x), RANDOM[0]) * ops.eigh(x)[0]

    found = mila.jit(lambda x: gradient(lambda x: loop(function, x), x))(DEFINITE)
    assert_all_close(found, np.stack([gradient(function, ops.array(x)) for x in DEFINITE]))


def test_a_branch_that_is_not_taken_neither_raises_nor_spoils_a_gradient(run):
    def guarded(x):
        return ops.cond(ops.matrix_rank(x) == 3, lambda: ops.inv(x), lambda: 2 * x)

    assert_all_close(run(lambda x: gradient(guarded, x))(ops.array(SINGULAR)), 2 * np.cos(2 * SINGULAR))


def test_a_step_that_meets_an_indefinite_matrix_names_the_layer_and_changes_no_weight(device):
    model = mila.Sequential([layers.Dense(3, kernel_initializer="identity"), layers.Lambda(ops.cholesky, name="root")])
    model.compile("sgd", "mse")
    model.fit(DEFINITE, DEFINITE, verbose=0)
    before = model.get_weights()
    with pytest.raises(ValueError, match=r"`cholesky` in .*'root' got a matrix that is not positive definite"):
        model.fit(-DEFINITE, DEFINITE, verbose=0)
    np.testing.assert_equal(model.get_weights(), before)


def test_rows_and_columns_of_any_scale_do_not_make_a_matrix_singular(device):
    scales = np.array([1e-30, 1, 1e30])
    inverse = ops.inv(ops.array(scales[:, None] * DEFINITE[0] * scales, "float64"))
    assert_allclose(scales[:, None] * np.asarray(inverse) * scales, np.linalg.inv(DEFINITE[0]), rtol=1e-5)


def test_the_determinant_of_a_singular_matrix_has_its_cofactors_for_a_gradient(device):
    assert_all_close(gradient(ops.det, ops.array(SINGULAR)), np.outer([1, -2, 1], [-3, 6, -3]))


@pytest.mark.parametrize(
    ("function", "values"), [(lambda x: ops.eigh(x)[0], [1, 1, 1]), (lambda x: ops.svd(x)[1], [1, 1, 0])]
)
def test_equal_values_have_gradients(function, values, device):
    assert_all_close(abs(gradient(function, ops.diag(np.float32(values)))), np.diag(np.cos(values)))


def test_the_vectors_of_equal_values_have_none(device):
    assert not np.isfinite(gradient(lambda x: ops.eigh(x)[1], ops.eye(3))).all()


@pytest.mark.parametrize(
    ("function", "fix"), [(ops.svd, "full_matrices"), (lambda x: ops.qr(x, "complete"), "reduced")]
)
def test_vectors_that_only_complete_a_basis_have_no_gradient(function, fix, device):
    tall = ops.array(RANDOM[0, :, :2])
    reduced = ops.svd(tall, False) if function is ops.svd else ops.qr(tall)
    assert_all_close(function(tall)[0][:, :2], reduced[0])
    assert np.isfinite(gradient(lambda x: function(x)[0][:, :2], tall)).all()
    with pytest.raises(ValueError, match=fix):
        gradient(function, tall)


def test_a_mask_passes_through_a_matrix_for_each_step(device):
    steps = layers.Embedding(3, 4, mask_zero=True)(np.array([[1, 2, 0], [2, 0, 0]]))
    values = ops.svd(ops.reshape(steps, (2, 3, 2, 2)), compute_uv=False)
    np.testing.assert_array_equal(values._keras_mask, [[1, 1, 0], [1, 0, 0]])
