"""Ops, activations, initializers, regularizers and constraints against Keras's."""

import inspect

import numpy as np
import pytest
from numpy.testing import assert_allclose

import mila
from mila import activations, constraints, initializers, ops, regularizers, tree
from tests.ops.table import all_cases

X = np.random.default_rng(0).normal(size=(4, 6)).astype("float32") * 3
HELPERS = {"get", "serialize", "deserialize"}


def members(module):
    return [name for name in module.__all__ if name not in HELPERS and callable(getattr(module, name))]


def classes(module):
    return sorted({getattr(module, name).__name__ for name in members(module)} - {"Initializer"})


def defaults(function):
    parameters = inspect.signature(function).parameters.values()
    return [(p.name, p.default) for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]


@pytest.mark.parametrize("family", ["ops", "random", "activations", "initializers", "regularizers", "constraints"])
def test_signatures(family, keras):
    ours, theirs = getattr(mila, family), getattr(keras, family)
    for name in set(members(ours)) - {"numpy_function", "print"}:
        added = [("segments", None)] * (name == "dot_product_attention")
        assert defaults(getattr(ours, name)) == defaults(getattr(theirs, name)) + added, name


@pytest.mark.parametrize("case", [case for case in all_cases() if hasattr(ops, str(case))], ids=str)
def test_ops(case, keras):
    """One call of each, since Keras compiles for every shape. A row's first call is often on a scalar."""
    call = case.calls[:2][-1]
    found = call.apply(case.op, [ops.array(x) for x in call.inputs])
    expected = call.apply(getattr(keras.ops, str(case)), [keras.ops.array(x) for x in call.inputs])
    for got, wanted in zip(tree.flatten(found), map(keras.ops.array, tree.flatten(expected)), strict=True):
        is_count = case.op is ops.histogram and got is found[0]  # Keras documents int32, and on JAX gives floats.
        assert (got.shape, got.dtype) == (wanted.shape, "int32" if is_count else wanted.dtype.name)
        assert_allclose(got, wanted, rtol=1e-4, atol=1e-4)


def has_gradient(case):
    """JAX has none for `segment_prod`."""
    return case.differentiable and case.calls[:2][-1].varied and case.op is not ops.segment_prod


@pytest.mark.parametrize(
    "case", [case for case in all_cases() if hasattr(ops, str(case)) and has_gradient(case)], ids=str
)
def test_gradients_of_ops(case, keras):
    import jax

    def is_float(y):
        return "float" in str(getattr(y, "dtype", ""))

    def total(module, inputs):
        results = [y for y in tree.flatten(call.apply(getattr(module, str(case)), inputs)) if is_float(y)]
        weights = (np.random.default_rng(0).normal(size=y.shape).astype("float32") for y in results)
        return sum((module.sum(y * w) for y, w in zip(results, weights, strict=True)), module.zeros(()))

    call = case.calls[:2][-1]
    inputs = [ops.array(x) for x in call.inputs]
    with mila.GradientTape() as tape:
        target = total(ops, inputs)
    found = tape.gradient(target, [inputs[i] for i in call.varied], unconnected_gradients="zero")
    theirs = dict(enumerate(map(keras.ops.array, call.inputs)))
    expected = jax.grad(lambda xs: total(keras.ops, (theirs | xs).values()))({i: theirs[i] for i in call.varied})
    for got, i in zip(found, call.varied, strict=True):
        assert_allclose(got, expected[i], rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("normal", {"mean": 1.0, "stddev": 2.0}),
        ("truncated_normal", {"mean": 1.0, "stddev": 2.0}),
        ("uniform", {"minval": -1.0, "maxval": 3.0}),
        ("randint", {"minval": -1, "maxval": 3}),
        ("categorical", {"logits": X[:1] / 3, "num_samples": 40_000}),
        ("dropout", {"inputs": np.ones(40_000, "float32"), "rate": 0.3}),
        ("shuffle", {"x": np.arange(40_000, dtype="float32")}),
    ],
)
def test_random_functions_have_the_statistics_of_keras(name, settings, keras):
    shape = {"shape": (40_000,)} if "shape" in dict(defaults(getattr(mila.random, name))) else {}
    found, expected = (
        np.asarray(getattr(library.random, name)(**shape, **settings, seed=library.random.SeedGenerator(1)))
        for library in (mila, keras)
    )
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
    for statistic in (np.mean, np.std):
        assert abs(statistic(found.ravel()[:20_000]) - statistic(expected.ravel()[:20_000])) < 0.04 * expected.std()


@pytest.mark.parametrize("name", ["sum", "prod", "mean", "cumsum", "max", "var", "square", "floor", "sqrt", "abs"])
@pytest.mark.parametrize("dtype", ["bool", "uint8", "int32", "bfloat16"])
def test_result_dtypes(name, dtype, keras):
    assert getattr(ops, name)(ops.ones(2, dtype)).dtype == getattr(keras.ops, name)(keras.ops.ones(2, dtype)).dtype.name


@pytest.mark.parametrize("name", members(activations))
def test_activations_and_their_gradients_at_the_kinks(name, keras):
    import jax

    values = np.concatenate([X, np.float32([[-3, -1, 0, 1, 3, 6]])])
    settings = (1.0, -2.0) if name == "threshold" else ()
    ours, theirs, x = activations.get(name), keras.activations.get(name), ops.array(values)
    with mila.GradientTape() as tape:
        y = ours(x, *settings)
        total = ops.sum(y * np.arange(y.shape[1]))
    assert_allclose(y, theirs(values, *settings), rtol=1e-5, atol=1e-6)
    expected = jax.grad(lambda x: (theirs(x, *settings) * np.arange(y.shape[1])).sum())(values)
    assert_allclose(tape.gradient(total, x), expected, rtol=1e-4, atol=1e-5)
    assert activations.serialize(ours) == keras.activations.serialize(theirs)


@pytest.mark.parametrize("name", classes(initializers))
def test_initializers(name, keras):
    ours, theirs = initializers.get(name), keras.initializers.get(name)
    assert initializers.serialize(ours) == keras.initializers.serialize(theirs)
    shape = (200, 1, 300) if name == "STFT" else (200, 300)
    found, expected = (np.quantile(np.asarray(f(shape)), np.linspace(0.05, 0.95, 7)) for f in (ours, theirs))
    assert_allclose(found, expected, atol=0.04 * np.abs(expected).max())


@pytest.mark.parametrize(
    ("module", "name", "settings"),
    [
        *((module, name, {}) for module in (regularizers, constraints) for name in classes(module)),
        (regularizers, "L1L2", {"l1": 0.5, "l2": 0.25}),
        (regularizers, "OrthogonalRegularizer", {"mode": "columns"}),
        (constraints, "MinMaxNorm", {"min_value": 6.0, "max_value": 7.0, "rate": 0.5, "axis": 1}),
    ],
)
def test_regularizers_and_constraints(module, name, settings, keras):
    family = getattr(keras, module.__name__.removeprefix("mila."))
    ours, theirs = getattr(module, name)(**settings), getattr(family, name)(**settings)
    assert_allclose(ours(X), theirs(X), rtol=1e-5)
    if name not in ("Regularizer", "Constraint"):
        assert ours.get_config() == pytest.approx(theirs.get_config())
        assert type(family.deserialize(module.serialize(ours))) is type(theirs)


@pytest.mark.parametrize("name", ["gelu", "sin"])
def test_an_op_as_an_activation_crosses_over_in_both_directions(name, keras):
    ours, theirs = getattr(ops, name), getattr(keras.ops, name)
    assert keras.activations.deserialize(activations.serialize(ours)) is theirs
    assert activations.deserialize(keras.saving.serialize_keras_object(theirs)) is ours


def test_a_model_of_matrix_and_neural_ops_crosses_over_in_both_directions(keras, tmp_path):
    def model(k):
        x, ids, lengths, o = k.Input((3, 3)), k.Input((2,), dtype="int32"), k.Input((), dtype="int32"), k.ops
        matrices = [o.solve(x, x * x), o.svd(x)[1], o.logdet(x), o.slogdet(x)[1], o.matrix_power(x, 2), o.pinv(x)]
        norms = [o.layer_normalization(x, X[0, :3]), o.rms_normalization(x)]
        others = [
            o.threshold(x, 0.1, 2.0),
            o.squareplus(x, 2),
            o.multi_hot(ids, 4),
            o.ctc_loss(ids, x, lengths, lengths),
        ]
        return k.Model([x, ids, lengths], matrices + norms + others)

    data = [X[:3].reshape(2, 3, 3), np.int32([[1, 2], [2, 1]]), np.int32([2, 2])]
    for writer, reader in ((mila, keras), (keras, mila)):
        (written := model(writer)).save(tmp_path / "model.keras")
        for got, wanted in zip(reader.saving.load_model(tmp_path / "model.keras")(data), written(data), strict=True):
            assert_allclose(got, wanted, rtol=1e-4, atol=1e-4)
