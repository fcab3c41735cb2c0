"""What losses and metrics say about outputs and targets that do not suit them. Warnings are errors in these tests."""

import numpy as np
import pytest

import mila
from mila import losses, metrics, ops
from mila.losses.loss import LossFunctionWrapper


class Naive(losses.Loss):
    def call(self, y_true, y_pred):
        return ops.square(y_true - y_pred)


def pairwise(y_true, y_pred):
    return ops.relu((y_true - y_true.T) * (y_pred.T - y_pred))


def second_half_is_probabilities(y_true, y_pred):
    return losses.binary_crossentropy(y_true, ops.concatenate([y_pred, ops.sigmoid(y_pred)], axis=1)[:, 1:])


def run(judge, target_shape, outputs, activation):
    """Traces a loss or metric of one dense layer, for two batch sizes."""
    kernel, bias = mila.Variable(np.ones((2, outputs))), mila.Variable(np.zeros(outputs))
    activate = getattr(ops, activation) if activation else lambda x: x
    step = mila.jit(lambda x, y: judge(y, activate(ops.matmul(x, kernel) + bias)))
    for rows in (6, 5):
        step(np.ones((rows, 2)), np.zeros((rows, *target_shape)))


@pytest.mark.parametrize(
    ("make", "target_shape", "outputs", "activation", "message"),
    [
        (
            losses.MeanSquaredError,
            (1,),
            3,
            None,
            r"MeanSquaredError 'mean_squared_error'.*\(6, 1\).*\(6, 3\).*broadcast",
        ),
        (losses.Hinge, (3,), 1, None, "broadcast"),
        (Naive, (), 1, None, "broadcast"),
        (lambda: metrics.MeanMetricWrapper(lambda y, p: y - p), (), 1, None, "broadcast"),
        (metrics.BinaryAccuracy, (1,), 2, "softmax", "broadcast"),
        (losses.BinaryCrossentropy, (), 1, None, "from_logits=True"),
        (losses.CategoricalCrossentropy, (3,), 3, None, "from_logits=True"),
        (losses.BinaryCrossentropy, (), 1, "tanh", "no sigmoid"),
        (losses.SparseCategoricalCrossentropy, (), 3, "relu", "no sigmoid or softmax"),
        (losses.SparseCategoricalCrossentropy, (), 3, "log_softmax", "from_logits=True"),
        (lambda: LossFunctionWrapper(losses.binary_crossentropy, name="bce"), (), 1, None, "^The loss 'bce'"),
        (losses.SparseCategoricalCrossentropy, (), 3, None, "from_logits=True"),
        (lambda: losses.SparseCategoricalCrossentropy(from_logits=True), (), 3, "softmax", "twice"),
        (lambda: losses.BinaryCrossentropy(from_logits=True), (), 1, "sigmoid", "twice"),
        (losses.CategoricalCrossentropy, (1,), 1, "sigmoid", "binary_crossentropy"),
        (metrics.SparseCategoricalAccuracy, (), 1, "sigmoid", "binary_accuracy"),
        (metrics.Accuracy, (), 1, "sigmoid", "exact matches.*BinaryAccuracy"),
        (metrics.BinaryAccuracy, (), 1, None, "threshold=0"),
        (metrics.Precision, (), 1, None, "thresholds=0"),
        (metrics.AUC, (), 1, None, "from_logits=True"),
        (metrics.F1Score, (1,), 1, "sigmoid", "threshold=0.5"),
        (lambda: metrics.MeanIoU(2), (1,), 1, "sigmoid", "BinaryIoU"),
    ],
)
def test_warned_once(make, target_shape, outputs, activation, message):
    with pytest.warns(UserWarning, match=message) as caught:
        run(make(), target_shape, outputs, activation)
    assert len(caught) == 1


@pytest.mark.parametrize(
    ("make", "target_shape", "outputs", "activation"),
    [
        (losses.MeanSquaredError, (), 1, None),
        (Naive, (1,), 1, None),
        (lambda: LossFunctionWrapper(pairwise), (), 1, None),
        (lambda: LossFunctionWrapper(second_half_is_probabilities), (), 1, None),
        (losses.BinaryCrossentropy, (), 1, "sigmoid"),
        (lambda: losses.BinaryCrossentropy(from_logits=True), (3,), 3, None),
        (lambda: losses.CategoricalCrossentropy(from_logits=True), (3,), 3, "log_softmax"),
        (losses.SparseCategoricalCrossentropy, (1,), 3, "softmax"),
        (metrics.SparseCategoricalAccuracy, (), 3, None),
        (lambda: metrics.BinaryAccuracy(threshold=0), (), 1, None),
        (lambda: metrics.Recall(top_k=1), (3,), 3, None),
        (lambda: metrics.AUC(from_logits=True), (), 1, None),
    ],
)
def test_correct_use_is_silent(make, target_shape, outputs, activation, recwarn):
    run(make(), target_shape, outputs, activation)
    assert not recwarn


@pytest.mark.parametrize(
    ("make", "target_shape", "message"),
    [
        (losses.MeanSquaredError, (2,), r"\(6, 3\), but got \(6, 2\)"),
        (losses.Huber, (), r"\(6, 3\), but got \(6,\)"),
        (losses.CategoricalCrossentropy, (), "sparse_categorical"),
        (losses.BinaryCrossentropy, (1,), "one output"),
        (losses.SparseCategoricalCrossentropy, (3,), "one-hot"),
        (metrics.CategoricalAccuracy, (), "sparse_categorical"),
        (metrics.SparseCategoricalAccuracy, (3,), "one-hot"),
        (metrics.Precision, (), "Precision 'precision' needs targets"),
        (lambda: metrics.Recall(class_id=3), (3,), "class_id=3"),
        (lambda: metrics.MeanIoU(3), (), "sparse_y_pred=False"),
    ],
)
def test_shapes_that_cannot_fit(make, target_shape, message):
    with pytest.raises(ValueError, match=message):
        run(make(), target_shape, 3, "softmax")


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda: losses.MeanSquaredError()(np.ones((4, 2)), np.ones((4, 2)), np.ones(3)), "sample weights of shape"),
        (lambda: losses.MeanSquaredError(reduction="auto"), "reduction"),
        (lambda: losses.Huber(0.0), "delta"),
        (lambda: losses.CategoricalCrossentropy(label_smoothing=10), "label_smoothing"),
        (lambda: metrics.Precision(thresholds=[0.5, 50]), "thresholds"),
        (lambda: metrics.TopKCategoricalAccuracy(k=0), "`k`"),
        (lambda: metrics.AUC(curve="lift"), "curve"),
        (lambda: metrics.IoU(2, [2]), "target_class_ids"),
    ],
)
def test_senseless_arguments(action, message):
    with pytest.raises(ValueError, match=message):
        action()


@pytest.mark.parametrize("label", [-1, 2])
def test_labels_out_of_range(device, label):
    with pytest.raises((ValueError, IndexError), match=str(label)):
        losses.SparseCategoricalCrossentropy()([label], [[0.5, 0.5]])
    with pytest.raises((ValueError, IndexError), match="ignore_class"):
        metrics.MeanIoU(2)([label], [0])
