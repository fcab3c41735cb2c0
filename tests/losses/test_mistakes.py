"""Outputs and targets that do not suit a loss or metric, and those that only look so."""

import numpy as np
import pytest

import mila
from mila import losses, metrics, ops
from mila.losses.loss import LossFunctionWrapper

SCORES = np.float32([[-2, 0.5, 3], [4, -1, 0], [0.2, 0.1, -3], [1, 5, 2]])
COLUMN, YES, CLASSES = SCORES[:, :1], np.float32([0, 1, 1, 0]), np.int32([2, 0, 1, 1])
HOT = np.eye(3, dtype="float32")[CLASSES]
ENTROPY = np.mean(np.log(np.exp(SCORES).sum(1)) - SCORES[range(4), CLASSES])
BINARY_ENTROPY = np.mean(np.logaddexp(0, COLUMN[:, 0]) - YES * COLUMN[:, 0])


@pytest.fixture(params=["eager", "compiled"])
def run(request, device):
    """What a loss or metric makes of these scores, after these ops."""

    def result(judge, y_true, scores, *steps, weights=None):
        def function(y_true, y_pred, weights):
            for step in steps:
                y_pred = getattr(ops, step)(y_pred) if isinstance(step, str) else step(y_pred)
            return judge(y_true, y_pred, weights)

        arrays = [x if x is None else ops.convert_to_tensor(x) for x in (y_true, scores, weights)]
        return (mila.jit(function) if request.param == "compiled" else function)(*arrays).numpy()

    return result


def own(function):
    return LossFunctionWrapper(function, name="own")


def own_class(function):
    return type("Own", (losses.Loss,), {"call": lambda self, y_true, y_pred: function(y_true, y_pred)})()


@pytest.mark.parametrize(
    ("make", "y_true", "scores", "steps", "message"),
    [
        (losses.MeanSquaredError, COLUMN, SCORES, [], r"MeanSquaredError 'mean_squared_error'.*\(4, 3\).*\(4, 1\)"),
        (losses.MeanSquaredError, SCORES[0], SCORES[:3], [], "shape"),
        (losses.Hinge, HOT, COLUMN, [], "shape"),
        (metrics.BinaryAccuracy, YES[:, None], SCORES, ["softmax"], "shape"),
        (losses.BinaryCrossentropy, YES, COLUMN, [], "prediction of -?[24].*from_logits=True"),
        (losses.BinaryCrossentropy, YES, COLUMN, ["tanh"], "from_logits=True"),
        (losses.BinaryFocalCrossentropy, YES, COLUMN, [], "from_logits=True"),
        (lambda: own(losses.binary_crossentropy), YES, COLUMN, [], "^The loss 'own' expects probabilities"),
        (lambda: own(lambda y, p: ops.binary_crossentropy(y, p)), YES, COLUMN, [], "from_logits=True"),
        (losses.CategoricalCrossentropy, HOT, SCORES, [], "from_logits=True"),
        (losses.CategoricalFocalCrossentropy, HOT, SCORES, [], "from_logits=True"),
        (losses.SparseCategoricalCrossentropy, CLASSES, SCORES, ["relu"], "from_logits=True"),
        (losses.SparseCategoricalCrossentropy, CLASSES, SCORES, ["log_softmax"], "from_logits=True"),
        (losses.KLDivergence, HOT, SCORES, [], "expects probabilities"),
        (losses.Dice, HOT, SCORES, [], "expects probabilities"),
        (metrics.BinaryAccuracy, YES, COLUMN, [], "threshold=0"),
        (metrics.BinaryIoU, YES, COLUMN, [], "threshold=0"),
        (metrics.Precision, YES, COLUMN, [], "thresholds=0"),
        (lambda: metrics.F1Score(threshold=0.5), HOT, SCORES, [], "leave out `threshold`"),
        (metrics.AUC, YES, COLUMN, [], "from_logits=True"),
        (losses.SparseCategoricalCrossentropy, CLASSES, SCORES, ["softmax"] * 2, "softmax of a softmax"),
        (lambda: losses.CategoricalCrossentropy(True), HOT, SCORES, ["softmax"] * 2, "softmax of a softmax"),
        (losses.BinaryCrossentropy, YES, COLUMN, ["sigmoid"] * 2, "sigmoid of a sigmoid"),
        (lambda: losses.CategoricalCrossentropy(True), HOT, SCORES, ["sigmoid"], "ends in a sigmoid"),
        (losses.CategoricalCrossentropy, YES, COLUMN, ["sigmoid"], "only one"),
        (lambda: losses.SparseCategoricalCrossentropy(True), YES, COLUMN, [], "only one"),
        (losses.BinaryCrossentropy, YES, COLUMN, ["softmax"], "one unit"),
        (losses.Dice, YES, COLUMN, ["softmax"], "one unit"),
        (metrics.CategoricalAccuracy, YES, COLUMN, ["sigmoid"], "only one"),
        (metrics.SparseCategoricalAccuracy, YES, COLUMN, ["sigmoid"], "only one"),
        (metrics.F1Score, YES, COLUMN, ["sigmoid"], "threshold=0.5"),
        (metrics.Accuracy, YES, COLUMN, ["sigmoid"], "exact matches.*BinaryAccuracy"),
        (lambda: metrics.MeanIoU(2), YES, COLUMN, ["sigmoid"], "BinaryIoU"),
        (losses.BinaryCrossentropy, YES + 1, COLUMN, ["sigmoid"], "targets from 0 to 1, but got 2"),
        (losses.BinaryFocalCrossentropy, 2 * YES - 1, COLUMN, ["sigmoid"], "but got -1"),
        (losses.Dice, 255 * YES, COLUMN, ["sigmoid"], "but got 255"),
        (losses.Hinge, YES + 1, COLUMN, [], "targets from -1 to 1"),
        (metrics.BinaryAccuracy, YES + 1, COLUMN, ["sigmoid"], "but got 2"),
        (losses.CategoricalCrossentropy, SCORES > 0, SCORES, ["softmax"], "multi-label"),
        (metrics.CategoricalAccuracy, SCORES > 0, SCORES, ["sigmoid"], "multi-label"),
        (losses.SparseCategoricalCrossentropy, 0.75 * YES, SCORES, ["softmax"], "labels.*0.75"),
        (metrics.SparseCategoricalAccuracy, 0.75 * YES, SCORES, [], "labels.*0.75"),
        (lambda: metrics.MeanIoU(2), 0.75 * YES, YES, [], "labels.*0.75"),
    ],
)
def test_refused(run, make, y_true, scores, steps, message):
    with pytest.raises(ValueError, match=message):
        run(make(), y_true, scores, *steps)


def masking_by_itself(y_true, y_pred):
    return losses.binary_crossentropy(y_true, y_pred) * (y_true[:, 0] >= 0)


@pytest.mark.parametrize(
    ("make", "y_true", "scores", "steps", "expected"),
    [
        (lambda: losses.SparseCategoricalCrossentropy(True), CLASSES, SCORES, ["softmax"], ENTROPY),
        (lambda: losses.CategoricalCrossentropy(True), HOT, SCORES, ["softmax"], ENTROPY),
        (lambda: losses.CategoricalCrossentropy(True), HOT, SCORES, ["log_softmax"], ENTROPY),
        (lambda: losses.CategoricalFocalCrossentropy(1, 0, True), HOT, SCORES, ["softmax"], ENTROPY),
        (lambda: metrics.SparseCategoricalCrossentropy(from_logits=True), CLASSES, SCORES, ["softmax"], ENTROPY),
        (lambda: losses.BinaryCrossentropy(True), YES, COLUMN, ["sigmoid"], BINARY_ENTROPY),
        (lambda: losses.BinaryFocalCrossentropy(gamma=0, from_logits=True), YES, COLUMN, ["sigmoid"], BINARY_ENTROPY),
        (lambda: metrics.AUC(thresholds=[0.3], from_logits=True), YES, COLUMN, ["sigmoid"], 0.75),
        (losses.BinaryCrossentropy, YES, 0.5 + 0 * COLUMN, ["relu"], np.log(2)),
        (losses.BinaryCrossentropy, YES + 0.05, 0 * COLUMN, ["sigmoid"], np.log(2)),
        (lambda: own(masking_by_itself), YES - 1, 0 * COLUMN, ["sigmoid"], np.log(2) / 2),
        (losses.CategoricalCrossentropy, -3 * HOT, SCORES, ["softmax"], -3 * ENTROPY),
        (lambda: losses.SparseCategoricalCrossentropy(True), [0], [[7.0]], [], 0),
        (lambda: metrics.BinaryAccuracy(threshold=0), YES, COLUMN, [], 0.75),
        (metrics.BinaryAccuracy, 0.05 + 0.9 * YES, COLUMN, ["sigmoid"], 0.75),
        (metrics.Precision, 2 * YES - 1, COLUMN, ["sigmoid"], 2 / 3),
        (metrics.Precision, 255 * YES, COLUMN, ["sigmoid"], 2 / 3),
        (lambda: metrics.Recall(top_k=1), HOT, SCORES, [], 0.75),
        (metrics.Accuracy, YES, COLUMN, ["sigmoid", "round"], 0.75),
        (losses.MeanAbsoluteError, 0.0, SCORES, [], np.abs(SCORES).mean()),
        (losses.MeanAbsoluteError, COLUMN[:, 0], COLUMN[..., None], [], 0),
    ],
)
def test_right(run, make, y_true, scores, steps, expected):
    assert run(make(), y_true, scores, *steps) == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("step", [lambda p: p[:, 0], lambda p: ops.reshape(p, (4, 3))], ids=["slice", "reshape"])
def test_a_softmax_is_known_through_moves(run, step):
    loss = losses.SparseCategoricalCrossentropy(from_logits=True)
    assert run(loss, CLASSES, SCORES[:, None], "softmax", step) == pytest.approx(ENTROPY, rel=1e-5)


@pytest.mark.parametrize("wrap", [own, own_class, lambda function: metrics.MeanMetricWrapper(function)])
@pytest.mark.parametrize("y_true", [YES, YES[:, None]], ids=["flat", "column"])
@pytest.mark.parametrize("part", [lambda p: p, lambda p: p[:, 0]], ids=["as it is", "squeezed"])
def test_own_code_pairs_each_target_with_its_row(run, wrap, y_true, part):
    judge = wrap(lambda y_true, y_pred: ops.square(ops.abs(y_true) - 2 * part(y_pred)))
    assert run(judge, y_true, COLUMN) == pytest.approx(np.mean((YES - 2 * COLUMN[:, 0]) ** 2))


def test_a_loss_that_is_run_again_changes_its_state_once():
    calls = mila.Variable(0.0)

    def counting(y_true, y_pred):
        calls.assign_add(1)
        return y_true - y_pred

    mila.jit(own_class(counting).__call__)(YES, COLUMN)
    assert float(calls) == 1


def test_own_code_that_no_shape_of_the_targets_mends(run):
    with pytest.raises(ValueError, match=r"\(4,\) with predictions of shape \(4, 1\)"):
        run(own(lambda y_true, y_pred: y_true[:, 0] - y_pred[:, :1]), SCORES, SCORES)


@pytest.mark.parametrize(
    ("y_true", "y_pred", "function"),
    [
        (YES[:, None], COLUMN, lambda y, p: ops.square(y - p.T)),
        (YES, COLUMN[:, 0], lambda y, p: ops.square(y[:, None] - p)),
        (YES, COLUMN[:, 0], lambda y, p: ops.square(y - p[:, None])),
        (YES[:, None], COLUMN, lambda y, p: losses.mean_squared_error(y[:, None], p[None])),
    ],
)
def test_a_pairwise_loss_keeps_its_pairs(run, y_true, y_pred, function):
    assert run(own_class(function), y_true, y_pred) == pytest.approx(np.mean((YES - COLUMN) ** 2))


@pytest.mark.parametrize("filler", [-100, 1e30, np.inf, np.nan])
@pytest.mark.parametrize(
    ("make", "y_true", "activation"),
    [
        (losses.MeanSquaredError, SCORES, "tanh"),
        (losses.LogCosh, SCORES, "tanh"),
        (losses.CosineSimilarity, SCORES, "tanh"),
        (losses.Hinge, HOT, "tanh"),
        (losses.BinaryCrossentropy, HOT, "sigmoid"),
        (losses.CategoricalCrossentropy, HOT, "softmax"),
        (losses.SparseCategoricalCrossentropy, CLASSES.astype("float32"), "softmax"),
        (lambda: own(lambda y, p: ops.mean((y - p) ** 4, -1)), SCORES, "tanh"),
    ],
)
def test_fillers_change_neither_loss_nor_gradient(make, y_true, activation, filler):
    def both(y_true, scores, weights=None, mask=None):
        with mila.GradientTape() as tape:
            y_pred = getattr(ops, activation)(scores := ops.convert_to_tensor(scores))
            y_pred._keras_mask = mask
            loss = make()(y_true, y_pred, weights)
        return np.append(loss.numpy(), tape.gradient(loss, scores).numpy())

    expected, real = np.append(both(y_true[:3], SCORES[:3]), [0, 0, 0]), np.arange(4) < 3
    padded = np.concatenate([y_true[:3], np.full_like(y_true[:1], filler)])
    np.testing.assert_allclose(both(padded, SCORES, mask=ops.convert_to_tensor(real)), expected, atol=1e-5, rtol=1e-5)
    np.testing.assert_allclose(both(padded, SCORES, weights=real * 4 / 3), expected, atol=1e-5, rtol=1e-5)


def test_a_filler_does_not_become_the_ignored_class(run):
    loss = losses.SparseCategoricalCrossentropy(ignore_class=0)
    assert run(loss, [1, 0, -1], np.full((3, 2), 0.5), weights=[1, 1, 0]) == pytest.approx(np.log(2) / 2)


def test_dice_leaves_out_what_does_not_count(run):
    assert run(losses.Dice(), [[1.0], [1.0]], [[1.0], [0.0]], weights=[2, 0]) == pytest.approx(0, abs=1e-6)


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
        make()(np.zeros((6, *target_shape)), np.full((6, 3), 1 / 3))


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
