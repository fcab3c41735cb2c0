"""A loss leaves out the padding that reaches it through ops, and refuses steps whose mask was lost."""

import numpy as np
import pytest

import mila
from mila import layers, ops

IDS = np.array([[3, 1, 0, 0], [2, 4, 1, 0]], "int32")
KEPT = IDS > 0
LABELS = np.array([[1, 0, 0, 0], [1, 1, 0, 0]], "int32")


def tagger(step, loss, **options):
    model = mila.Sequential([layers.Embedding(5, 2, "random_normal", mask_zero=True), step, layers.Softmax()])
    model.compile("sgd", loss, **options)
    return model


def losses_of(model):
    return -np.log(np.take_along_axis(model.predict(IDS, verbose=0), LABELS[..., None], -1)[..., 0])


def per_step(y_true, y_pred):
    return mila.losses.sparse_categorical_crossentropy(y_true, y_pred)


@pytest.mark.parametrize("run_eagerly", [False, True])
def test_a_mask_reaches_the_loss_through_a_pointwise_convolution(run_eagerly):
    model = tagger(layers.Conv1D(3, 1), "sparse_categorical_crossentropy", run_eagerly=run_eagerly)
    assert model.evaluate(IDS, LABELS, verbose=0) == pytest.approx(losses_of(model)[KEPT].mean(), rel=1e-5)


def test_a_loss_and_a_metric_for_each_row_do_without_that_mask():
    def per_row(y_true, y_pred):
        return ops.sum(per_step(y_true, y_pred) * KEPT, 1)

    model = tagger(layers.Conv1D(3, 1), per_row, metrics=[per_row])
    assert model.evaluate(IDS, LABELS, verbose=0) == pytest.approx([losses_of(model)[KEPT].sum() / 2] * 2, rel=1e-5)


@pytest.mark.parametrize("padding", ["same", "valid"])
def test_a_loss_for_each_step_refuses_a_lost_mask_before_it_trains(padding):
    model = tagger(layers.Conv1D(3, 2, padding=padding, name="wide"), "sparse_categorical_crossentropy")
    labels = LABELS[:, : model(IDS).shape[1]]
    before = model.get_weights()
    with pytest.raises(ValueError, match=r"needs a mask.*Conv1D 'wide'"):
        model.fit(IDS, labels, verbose=0)
    np.testing.assert_equal(model.get_weights(), before)


def test_padding_may_be_left_out_of_the_loss_by_hand():
    model = tagger(layers.Conv1D(3, 2, padding="same"), "sparse_categorical_crossentropy")
    kept = losses_of(model)[KEPT]
    assert model.evaluate(IDS, LABELS, sample_weight=KEPT, verbose=0) == pytest.approx(kept.sum() / 8, rel=1e-5)
    model.compile("sgd", mila.losses.SparseCategoricalCrossentropy(ignore_class=-1))
    assert model.evaluate(IDS, np.where(KEPT, LABELS, -1), verbose=0) == pytest.approx(kept.mean(), rel=1e-5)
    model.compile("sgd", lambda y_true, y_pred: per_step(y_true, y_pred) * KEPT)
    assert model.evaluate(IDS, LABELS, verbose=0) == pytest.approx(kept.sum() / 8, rel=1e-5)


def test_a_softmax_over_steps_and_a_lambda_get_a_mask_that_came_through_ops():
    x = 2 * layers.Embedding(5, 1, mask_zero=True)(IDS)
    np.testing.assert_array_equal(np.asarray(layers.Softmax(1)(x))[..., 0] > 0, KEPT)
    np.testing.assert_array_equal(layers.Lambda(lambda x, mask: mask)(x), KEPT)


def test_weights_for_each_step_are_trusted_where_the_steps_have_changed():
    model = tagger(layers.Conv1D(3, 2), "sparse_categorical_crossentropy")
    chosen = np.take_along_axis(model.predict(IDS, verbose=0), LABELS[:, 1:, None], -1)[..., 0]
    loss = model.evaluate(IDS, LABELS[:, 1:], sample_weight=KEPT[:, 1:], verbose=0)
    assert loss == pytest.approx(-np.log(chosen)[KEPT[:, 1:]].sum() / 6, rel=1e-5)
