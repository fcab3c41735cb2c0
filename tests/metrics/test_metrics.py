import pickle

import numpy as np
import pytest

import mila
from mila import metrics, ops
from mila.backend.core.buffer import Spec

BINARY = np.float32([[1], [1], [1], [0], [0]]), np.float32([[0.9], [0.6], [0.3], [0.7], [0.1]])
LABELS = np.int32([0, 1, 2, 2])
SCORES = np.float32([[0.5, 0.3, 0.2], [0.6, 0.3, 0.1], [0.1, 0.2, 0.7], [0.3, 0.6, 0.1]])
SPARSE, ONE_HOT = (LABELS, SCORES), (np.eye(3, dtype="float32")[LABELS], SCORES)
DECIDED = LABELS, SCORES.argmax(-1)
REAL = np.float32([[1], [2], [4], [5]]), np.float32([[2], [2], [1], [5]])
ENTROPY = -np.log([0.5, 0.3, 0.7, 0.1]).mean()

CASES = [
    ("Accuracy", {}, DECIDED, 0.5),
    ("BinaryAccuracy", {"threshold": 0.2}, BINARY, 0.8),
    ("CategoricalAccuracy", {}, ONE_HOT, 0.5),
    ("SparseCategoricalAccuracy", {}, SPARSE, 0.5),
    ("TopKCategoricalAccuracy", {"k": 2}, ONE_HOT, 0.75),
    ("SparseTopKCategoricalAccuracy", {"k": 2}, SPARSE, 0.75),
    ("SparseTopKCategoricalAccuracy", {"k": 2, "from_sorted_ids": True}, (LABELS, np.argsort(-SCORES)), 0.75),
    ("BinaryCrossentropy", {}, BINARY, -np.log([0.9, 0.6, 0.3, 0.3, 0.9]).mean()),
    ("CategoricalCrossentropy", {}, ONE_HOT, ENTROPY),
    ("SparseCategoricalCrossentropy", {}, SPARSE, ENTROPY),
    ("MeanSquaredError", {}, REAL, 2.5),
    ("RootMeanSquaredError", {}, REAL, 2.5**0.5),
    ("MeanAbsoluteError", {}, REAL, 1),
    ("MeanAbsolutePercentageError", {}, REAL, 43.75),
    ("MeanSquaredLogarithmicError", {}, REAL, (np.log(1.5) ** 2 + np.log(2.5) ** 2) / 4),
    ("CosineSimilarity", {}, (REAL[0] - 3, REAL[1]), 0),
    ("R2Score", {}, (REAL[0], REAL[0] + 1), 0.6),
    ("TruePositives", {"thresholds": [0.2, 0.6]}, BINARY, [3, 1]),
    ("FalsePositives", {}, BINARY, 1),
    ("TrueNegatives", {"thresholds": 0.8}, BINARY, 2),
    ("FalseNegatives", {}, BINARY, 1),
    ("Precision", {"thresholds": 0.2}, BINARY, 0.75),
    ("Precision", {"top_k": 1, "class_id": 0}, ONE_HOT, 0.5),
    ("Recall", {}, BINARY, 2 / 3),
    ("F1Score", {}, ONE_HOT, [2 / 3, 0, 2 / 3]),
    ("AUC", {}, BINARY, 2 / 3),
    ("AUC", {"thresholds": [0.2, 0.5, 0.65, 0.8], "multi_label": True}, BINARY, 2 / 3),
    ("MeanIoU", {"num_classes": 4}, DECIDED, 1 / 3),
    ("IoU", {"num_classes": 3, "target_class_ids": [2], "sparse_y_pred": False}, SPARSE, 0.5),
    ("OneHotIoU", {"num_classes": 3, "target_class_ids": [2]}, ONE_HOT, 0.5),
    ("OneHotMeanIoU", {"num_classes": 3}, ONE_HOT, 1 / 3),
    ("FBetaScore", {"beta": 2}, ONE_HOT, [5 / 6, 0, 5 / 9]),
    ("PrecisionAtRecall", {"recall": 0.9}, BINARY, 0.75),
    ("RecallAtPrecision", {"precision": 0.9}, BINARY, 1 / 3),
    ("SensitivityAtSpecificity", {"specificity": 0.5, "num_thresholds": 1}, BINARY, 2 / 3),
    ("SpecificityAtSensitivity", {"sensitivity": 1, "class_id": 0}, ONE_HOT, 2 / 3),
    ("Hinge", {}, BINARY, 0.8),
    ("SquaredHinge", {}, BINARY, np.square([0.1, 0.4, 0.7, 1.7, 1.1]).mean()),
    ("CategoricalHinge", {}, ONE_HOT, 1.025),
    ("KLDivergence", {}, ONE_HOT, ENTROPY),
    ("Poisson", {}, ONE_HOT, (1 + ENTROPY) / 3),
    ("LogCoshError", {}, REAL, np.log(np.cosh([1, 0, 3, 0])).mean()),
    ("PearsonCorrelation", {}, (SCORES, 1 - 2 * SCORES), -1),
    ("ConcordanceCorrelation", {}, (10 * SCORES - 10 / 3, 20 * SCORES - 20 / 3), 0.8),
    ("BinaryIoU", {}, BINARY, (1 / 3 + 1 / 2) / 2),
]
cases = pytest.mark.parametrize(("name", "options", "data", "expected"), CASES, ids=[case[0] for case in CASES])


@cases
def test_value_over_compiled_batches_of_unequal_size(device, name, options, data, expected):
    metric = metrics.deserialize(metrics.serialize(getattr(metrics, name)(**options)))
    assert not np.isnan(metric.result().numpy()).any()
    update = mila.jit(metric.__call__)
    update(data[0][:3], data[1][2::-1])
    metric.reset_state()
    update(*(x[:3] for x in data))
    np.testing.assert_allclose(update(*(x[3:] for x in data)), expected, atol=1e-5)
    np.testing.assert_allclose(pickle.loads(pickle.dumps(metric)).result(), expected, atol=1e-5)


@cases
def test_weights_and_masks_repeat_and_drop_samples(name, options, data, expected):
    repeated, weighted = (getattr(metrics, name)(**options) for _ in range(2))
    counts, kept = np.int32([2, 1, 3, 1, 1])[: len(data[0])], np.arange(len(data[0])) != 1
    y_pred = ops.convert_to_tensor(data[1])
    y_pred._keras_mask = ops.convert_to_tensor(kept)
    expected = repeated(*(np.repeat(x, counts * kept, axis=0) for x in data))
    np.testing.assert_allclose(weighted(data[0], y_pred, sample_weight=counts), expected, atol=1e-5)


@cases
@pytest.mark.parametrize("filler", [-100, 1e30, np.nan])
def test_a_filler_of_no_weight_changes_nothing(name, options, data, expected, filler):
    y_true, y_pred = (np.concatenate([x, x[:1]]) for x in (data[0].astype("float32"), data[1]))
    y_true[-1] = filler
    result = getattr(metrics, name)(**options)(y_true, y_pred, sample_weight=np.arange(len(y_true)) < len(data[0]))
    np.testing.assert_allclose(result, expected, atol=1e-5)


@pytest.mark.parametrize(
    ("name", "setting", "value", "data", "expected"),
    [("BinaryAccuracy", "threshold", 0.2, BINARY, 0.8), ("TopKCategoricalAccuracy", "k", 2, ONE_HOT, 0.75)],
)
def test_a_setting_that_changes_reaches_a_compiled_update(name, setting, value, data, expected):
    metric = getattr(metrics, name)()
    update = mila.jit(metric.__call__)
    assert float(update(*data)) != pytest.approx(expected)
    metric.reset_state()
    setattr(metric, setting, value)
    assert float(update(*data)) == pytest.approx(expected)


def test_a_subclass_may_add_variables_after_those_of_an_f_score():
    class Counting(metrics.F1Score):
        def update_state(self, y_true, y_pred, sample_weight=None):
            super().update_state(y_true, y_pred, sample_weight)
            self.batches = getattr(self, "batches", None) or self.add_variable()
            self.batches.assign_add(1)

    metric = Counting()
    metric.update_state(*ONE_HOT)
    np.testing.assert_allclose(metric(*ONE_HOT), [2 / 3, 0, 2 / 3], atol=1e-6)
    assert float(metric.batches) == 2


def test_a_long_mean_does_not_drift(device):
    mean = metrics.Mean()
    mean.update_state(0.0, sample_weight=2**24)
    mean.update_state(1.0, sample_weight=2**24)
    update = mila.jit(mean.update_state)
    for _ in range(64):
        update(np.float32(1))
    assert float(mean.result()) == pytest.approx((2**24 + 64) / (2**25 + 64), rel=1e-7)


def test_counts_go_on_past_two_to_the_24(device):
    hits = metrics.TruePositives()
    for weight in (2**24, 1, 1):
        hits.update_state([1], [1], sample_weight=[weight])
    assert float(hits.result()) == 2**24 + 2


def test_iou_counts_fractions_and_billions(device):
    for scale in (0.1, 1e9):
        iou = metrics.MeanIoU(2)
        iou.update_state([0, 0, 1, 1], [0, 1, 0, 1], sample_weight=scale * np.array([3, 3, 3, 1]))
        assert float(iou.result()) == pytest.approx((3 / 9 + 1 / 7) / 2)


@pytest.mark.parametrize(("spread", "expected"), [(1, 0.6), (0, 0)])
def test_r2_far_from_zero(device, spread, expected):
    score, y_true = metrics.R2Score(), 123456.7 + spread * REAL[0]
    for rows in (slice(3), slice(3, 4)):
        score.update_state(y_true[rows], y_true[rows] + 1)
    assert float(score.result()) == pytest.approx(expected, abs=1e-4)


def test_every_real_step_counts_alike_however_long_the_padding():
    entropy = metrics.SparseCategoricalCrossentropy(ignore_class=-1)
    entropy.update_state([[0, -1, -1, -1]], np.full((1, 4, 2), 0.5))
    entropy.update_state([[0, 0]], np.full((1, 2, 4), 0.25))
    assert float(entropy.result()) == pytest.approx(5 / 3 * np.log(2))


def test_mean_and_sum(device):
    mean, total = metrics.Mean(), metrics.Sum()
    for metric in (mean, total):
        metric.update_state([[1, 3], [5, 7]])
        metric.update_state(10.0, sample_weight=2)
    assert (float(mean.result()), float(total.result())) == (7, 36)


@pytest.mark.parametrize("activation", [ops.convert_to_tensor, ops.softmax])
def test_accuracy_reads_16_bit_logits_as_they_are(device, activation):
    metric = metrics.SparseCategoricalAccuracy()
    update = mila.jit(lambda labels, logits: metric.update_state(labels, activation(logits)))
    nodes = update.prepare(Spec((4, 3), "int32"), Spec((4, 3, 7), "bfloat16"))[0].program.graph.nodes
    assert [node.op.name for node in nodes] == ["argmax", "region", "region"]
    assert nodes[0].inputs[0].dtype == "bfloat16"


class Gap(metrics.Metric):
    def __init__(self, name="gap"):
        super().__init__(name=name)
        self.parts = {"precision": metrics.Precision(), "recall": metrics.Recall(thresholds=0.2)}
        self.batches = self.add_weight(name="batches", initializer="zeros")

    def update_state(self, y_true, y_pred, sample_weight=None):
        self.batches.assign_add(1)
        for part in self.parts.values():
            part.update_state(y_true, y_pred, sample_weight)

    def result(self):
        return self.parts["recall"].result() - self.parts["precision"].result()


def test_subclass_with_nested_metrics():
    metric = Gap.from_config(Gap("mine").get_config())
    assert float(mila.jit(metric.__call__)(*BINARY)) == pytest.approx(1 / 3)
    assert (metric.name, [v.numpy().item() for v in metric.variables]) == ("mine", [1, 2, 1, 3, 0])
    metric.reset_state()
    assert not any(variable.numpy().any() for variable in metric.variables)


@pytest.mark.parametrize(
    ("identifier", "name", "direction"),
    [("mae", "mean_absolute_error", "down"), ("AUC", "auc", "up"), ("binary_accuracy", "binary_accuracy", "up")],
)
def test_get(identifier, name, direction):
    metric = metrics.get(identifier)
    assert (metric.name, metric._direction) == (name, direction)


def test_auc_refuses_another_number_of_labels():
    with pytest.raises(ValueError, match="counts 3 labels"):
        mila.metrics.AUC(multi_label=True, num_labels=3)(np.eye(2), np.eye(2))


def test_a_correlation_of_one_output_runs_over_the_rows_that_count(device):
    with pytest.raises(ValueError, match="axis=0"):
        metrics.ConcordanceCorrelation()(*REAL)
    found = metrics.PearsonCorrelation()(REAL[0][:, 0], REAL[1][:, 0], np.float32([1, 1, 1, 0]))
    np.testing.assert_allclose(found, np.corrcoef(REAL[0][:3, 0], REAL[1][:3, 0])[0, 1], rtol=1e-5)
    found = metrics.PearsonCorrelation(axis=0)(*REAL)
    np.testing.assert_allclose(found, np.corrcoef(REAL[0][:, 0], REAL[1][:, 0])[0, 1], rtol=1e-5)
