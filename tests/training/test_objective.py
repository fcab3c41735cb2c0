"""What `compile`'s losses and metrics make of a model's outputs, and how batches add up."""

from unittest import mock

import numpy as np
import pytest
from numpy.testing import assert_allclose

import mila
from mila import layers, losses, metrics, ops, registry

RNG = np.random.default_rng(0)
TABLE = 2 * RNG.normal(size=(6, 3)).astype("float32")
IDS = np.int32([[1, 0, 0, 0], [2, 3, 4, 5], [0, 0, 0, 0], [5, 1, 0, 0], [3, 3, 3, 0]])
LABELS = RNG.integers(3, size=IDS.shape)
TOKEN_LOSSES = np.log(np.exp(TABLE).sum(1))[IDS] - TABLE[IDS, LABELS]
LOGITS, YES = np.float32([[-3], [0.2], [0.4], [5]]), np.float32([0, 1, 1, 0])

eagerly_too = pytest.mark.parametrize("run_eagerly", [False, True], ids=["compiled", "eager"])


def scores(loss, metric, x, y, last=(), sample_weight=None, **options):
    """The loss and metric of a model whose output is `x`."""
    model = mila.Sequential([layers.Identity(), *last])
    model.compile("sgd", loss, metrics=[metric], **options)
    return model.evaluate(x, y, sample_weight=sample_weight, batch_size=3, verbose=0)


def embedding(**options):
    return layers.Embedding(6, 3, weights=[TABLE], **options)


def from_logits(**options):
    return losses.SparseCategoricalCrossentropy(from_logits=True, **options)


@eagerly_too
@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (lambda: "accuracy", 0.75),
        (lambda: metrics.binary_accuracy, 0.75),
        (lambda: metrics.BinaryAccuracy(threshold=0), 0.75),
        (lambda: metrics.BinaryAccuracy(threshold=0.58), 0.5),
        (metrics.Precision, 2 / 3),
        (lambda: metrics.F1Score("micro", threshold=0.5), 0.8),
        (metrics.AUC, 0.5),
        (lambda: metrics.AUC(from_logits=True), 0.5),
        (metrics.BinaryIoU, (1 / 2 + 2 / 3) / 2),
    ],
)
def test_metrics_read_logits_as_the_loss_does(make, expected, run_eagerly):
    loss = losses.BinaryCrossentropy(from_logits=True)
    assert scores(loss, make(), LOGITS, YES, run_eagerly=run_eagerly)[1] == pytest.approx(expected)


def test_a_metric_that_applies_the_sigmoid_itself_gets_no_second():
    class OfLogits(metrics.Precision):
        def update_state(self, y_true, y_pred, sample_weight=None):
            super().update_state(y_true, ops.sigmoid(y_pred) * 1.0, sample_weight)

    assert scores(losses.BinaryCrossentropy(from_logits=True), OfLogits(), LOGITS, YES)[1] == pytest.approx(2 / 3)


@pytest.mark.parametrize(
    ("loss", "x", "y", "last", "expected"),
    [
        ("binary_crossentropy", [[2, 3, -1], [-1, -2, 1]], [[1, 1, 0], [0, 0, 0]], "sigmoid", 5 / 6),
        ("binary_crossentropy", [[2, 2.1, 2], [-1, -2, 1]], [[0, 1, 0], [0, 0, 1]], "softmax", 1),
        ("hinge", LOGITS, 2 * YES - 1, "linear", 0.75),
        ("mse", [[-0.2], [0.4], [1.3]], [0, 0, 1], "linear", 1),
        (from_logits(ignore_class=-1), [[[1, 0], [1, 0], [1, 0]]], [[0, 1, -1]], "linear", 0.5),
    ],
)
def test_accuracy_follows_the_loss(loss, x, y, last, expected):
    assert scores(loss, "accuracy", np.float32(x), np.array(y), [layers.Activation(last)])[1] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("loss", "y", "message"), [("mse", 9 * YES, "regression"), (lambda y, p: y * p, YES, "threshold=0")]
)
def test_accuracy_that_has_no_meaning_raises(loss, y, message):
    with pytest.raises(ValueError, match=message):
        scores(loss, "accuracy", LOGITS, y)


@pytest.mark.parametrize(
    ("loss", "metric", "filler", "expected"),
    [
        ("mse", "mae", np.nan, 4.4 / 3),
        ("mse", "mae", 7, 6.4 / 4),
        (losses.BinaryCrossentropy(from_logits=True), "accuracy", -100, 1),
    ],
)
def test_unweighted_metrics_skip_fillers_and_nothing_else(loss, metric, filler, expected):
    y, weights = np.append(YES[:3], filler), np.array([1, 2, 3, 0])
    assert scores(loss, metric, LOGITS, y, sample_weight=weights)[1] == pytest.approx(expected)


def test_a_metric_that_gives_one_number_for_a_batch_is_a_mean_over_rows():
    assert scores("mse", lambda y_true, y_pred: ops.mean(y_pred), LOGITS, YES)[1] == pytest.approx(LOGITS.mean())


@eagerly_too
def test_a_senseless_label_in_a_late_batch_raises(run_eagerly):
    model = mila.Sequential([layers.Dense(1, "sigmoid")])
    model.compile("sgd", "binary_crossentropy", run_eagerly=run_eagerly)
    with pytest.raises(ValueError, match="targets from 0 to 1, but got 2"):
        model.fit(LOGITS, np.array([0, 1, 1, 2]), batch_size=1, shuffle=False, verbose=0)


@eagerly_too
def test_flat_targets_that_broadcast_in_an_override_raise(run_eagerly):
    class Net(mila.Sequential):
        def compute_loss(self, x, y, y_pred, sample_weight):
            return ops.mean(ops.square(y - y_pred))

    class Total(metrics.Sum):
        def update_state(self, y_true, y_pred, sample_weight=None):
            super().update_state(y_true * y_pred)

    model = Net([layers.Identity()])
    model.compile("sgd", run_eagerly=run_eagerly)
    assert model.evaluate(LOGITS, LOGITS, verbose=0) == 0
    with pytest.raises(ValueError, match=r"`compute_loss` of Net.*broadcast"):
        model.evaluate(LOGITS, YES, verbose=0)
    with pytest.raises(ValueError, match=r"Total.*broadcast"):
        scores("mse", Total(), LOGITS, YES, run_eagerly=run_eagerly)


@eagerly_too
@pytest.mark.parametrize("batch_size", [1, 2, 5])
def test_the_logs_are_means_over_real_tokens_and_over_rows(batch_size, run_eagerly, device):
    ids, penalty = mila.Input((4,), dtype="int32"), mila.regularizers.L1(0.1)
    outputs = [embedding(mask_zero=True, name="a"), embedding(name="b"), embedding(activity_regularizer=penalty)]
    model = mila.Model(ids, [layer(ids) for layer in outputs])
    objectives = [from_logits(), from_logits(ignore_class=-1), from_logits()]
    model.compile(mila.optimizers.SGD(0.0), objectives, [2.0, 3.0, 1.0], run_eagerly=run_eagerly)
    y = [LABELS, np.where(IDS > 2, LABELS, -1), LABELS]
    a, b = TOKEN_LOSSES[IDS > 0].mean(), TOKEN_LOSSES[IDS > 2].mean()
    total = 2 * a + 3 * b + TOKEN_LOSSES.mean() + 0.1 * np.abs(TABLE[IDS]).sum() / 5
    history = model.fit(IDS, y, batch_size, epochs=2, validation_data=(IDS, y), verbose=0).history
    for name, expected in {"loss": total, "a_loss": a, "b_loss": b}.items():
        assert_allclose([history[name], history[f"val_{name}"]], expected, rtol=1e-5)


def test_a_scaled_loss_and_a_weighted_mean_do_not_depend_on_the_batch_size():
    class Doubled(mila.Sequential):
        def compute_loss(self, *args):
            return 2 * super().compute_loss(*args)

    doubled, weighted = Doubled([embedding(mask_zero=True)]), mila.Sequential([embedding()])
    doubled.compile("sgd", from_logits())
    weighted.compile("sgd", from_logits(reduction="mean_with_sample_weight"))
    assert doubled.evaluate(IDS, LABELS, 2, verbose=0) == pytest.approx(2 * TOKEN_LOSSES[IDS > 0].mean())
    expected = np.average(TOKEN_LOSSES, weights=IDS)
    assert weighted.evaluate(IDS, LABELS, 2, verbose=0, sample_weight=IDS) == pytest.approx(expected)


@pytest.mark.parametrize(("mask_zero", "reduction", "scale"), [(True, "mean", 1), (False, "mean", 1), (True, "sum", 3)])
def test_accumulated_batches_give_the_update_of_one(mask_zero, reduction, scale, device):
    def change(batch_size, **options):
        model = mila.Sequential([embedding(mask_zero=mask_zero)])
        model.compile(mila.optimizers.SGD(1.0, **options), from_logits(reduction=reduction))
        model.fit(IDS, LABELS, batch_size, shuffle=False, verbose=0)
        return model.get_weights()[0] - TABLE

    assert_allclose(scale * change(2, gradient_accumulation_steps=3), change(5), atol=1e-5)


@pytest.mark.parametrize("policy", ["float32", "mixed_float16"])
def test_masked_steps_of_one_output_may_hold_any_target(policy):
    mila.config.set_dtype_policy(policy)
    model = mila.Sequential([embedding(mask_zero=True), layers.Dense(1, "sigmoid", kernel_initializer="zeros")])
    model.compile("sgd", "binary_crossentropy", metrics=["accuracy", metrics.FalseNegatives()])
    logs = model.train_on_batch(IDS, np.where(IDS > 0, IDS > 2, np.nan))
    assert logs == pytest.approx([np.log(2), 0.3, 7], rel=1e-3)


@eagerly_too
def test_a_mask_that_ops_carried_along_counts_where_each_step_has_a_loss(run_eagerly):
    def result(layer, loss, y=LABELS, **options):
        model = mila.Sequential([embedding(mask_zero=True), layer])
        model.compile("sgd", loss, run_eagerly=run_eagerly)
        return model.evaluate(IDS, y, batch_size=2, verbose=0, **options)

    shifted, rolled = layers.Lambda(lambda x: x + 1), layers.Lambda(lambda x: ops.roll(x, 1, axis=1))
    assert result(shifted, from_logits()) == pytest.approx(TOKEN_LOSSES[IDS > 0].mean())
    assert result(shifted, lambda _, y_pred: y_pred[:, 0, 0]) == pytest.approx(1 + TABLE[IDS[:, 0], 0].mean())
    with pytest.raises(ValueError, match="needs a mask"):
        result(rolled, from_logits())
    assert result(rolled, from_logits(), sample_weight=IDS > 0) > 0


def test_the_loss_of_an_output_may_stand_in_a_list():
    x = mila.Input((1,))
    model = mila.Model(x, [x + 2, x + 3])
    model.compile("sgd", ["mse", ["mae"]])
    assert model.evaluate(LOGITS, [LOGITS] * 2, verbose=0, return_dict=True)["loss"] == pytest.approx(7)


@pytest.mark.parametrize("is_built", [True, False])
def test_a_model_frozen_since_compile_is_refused(is_built):
    model = mila.Sequential([*[mila.Input((1,))] * is_built, layers.Dense(1)])
    model.compile("sgd", "mse")
    model.trainable = False
    with pytest.raises(ValueError, match="frozen whole since its `compile`"):
        model.train_on_batch(LOGITS, YES)
    model.trainable = True
    model.train_on_batch(LOGITS, YES)
    assert int(model.optimizer.iterations) == 1


@pytest.mark.parametrize("make", [layers.Identity, lambda: layers.Dense(1, trainable=False)])
def test_a_model_compiled_with_nothing_to_train_says_so(make):
    model = mila.Sequential([make()])
    model.compile("sgd", "mse")
    with pytest.warns(UserWarning, match="no trainable weights"):
        model.fit(LOGITS, YES, verbose=0)


def test_a_model_that_was_loaded_without_its_own_compile_says_so_when_that_matters():
    class Distiller(mila.Sequential):
        def compile(self, alpha):
            super().compile("sgd", "mse", loss_weights=alpha)

    first, second = Distiller([layers.Identity()]), Distiller([layers.Identity()])
    first.compile(2.0)
    second.compile_from_config(first.get_compile_config())
    with pytest.raises(ValueError, match="`compile` of its own"):
        second.fit(LOGITS, YES)
    second.compile(2.0)
    assert second.evaluate(LOGITS, LOGITS + 1, verbose=0) == pytest.approx(2)


@pytest.mark.parametrize("name", ["m.keras", "m.h5"])
def test_the_softmax_of_one_unit_is_refused_unless_it_is_stored(name, tmp_path):
    class Head(layers.Layer):
        def __init__(self, **kwargs):
            super().__init__(**kwargs)
            self.dense = layers.Dense(1, "softmax")

        def call(self, x):
            return self.dense(x)

    with pytest.raises(ValueError, match="softmax of one unit"):
        layers.Dense(1, "softmax")
    stored = layers.Dense.from_config({"units": 1, "activation": "softmax"})
    with mock.patch.object(registry, "is_reading_file", lambda: True):
        head = Head()
    copy = mila.models.clone_model(mila.Sequential([mila.Input((1,)), stored])).layers[0]
    mila.Sequential([mila.Input((1,)), copy, head]).save(tmp_path / name)
    loaded = mila.models.load_model(tmp_path / name, custom_objects={"Head": Head})
    assert loaded.predict(LOGITS).tolist() == loaded.layers[0](LOGITS).numpy().tolist() == [[1]] * 4


def test_a_softmax_layer_reads_the_mask_of_padding_as_steps():
    model = mila.Sequential([embedding(mask_zero=True), layers.Softmax()])
    model.compile("sgd", from_logits())
    assert model.evaluate(IDS, LABELS, verbose=0) == pytest.approx(TOKEN_LOSSES[IDS > 0].mean())
    over_time = mila.Sequential([embedding(mask_zero=True), layers.Softmax(axis=1)])
    assert_allclose(over_time.predict(IDS[:1], verbose=0)[0, :, 0], [1, 0, 0, 0])
    with pytest.raises(ValueError, match="larger than its input"):
        layers.Softmax()(np.ones((1, 3)), mask=np.ones((2, 3), bool))
