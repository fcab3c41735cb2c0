"""Each loss and metric beside Keras's: values with weights and masks, gradients, state and configs."""

import json

import numpy as np
import pytest

import mila

pytestmark = pytest.mark.filterwarnings("ignore:Explicitly requested dtype int64")  # From Keras's IoU.

BATCH, LENGTH, CLASSES = 6, 5, 4


def draw(kind, seed=0, rows=(BATCH, LENGTH)):
    """Targets and predictions of one kind, such as "sparse logits"."""
    rng = np.random.default_rng(seed)
    labels, scores = rng.integers(CLASSES, size=rows), 2 * rng.normal(size=(*rows, CLASSES))
    targets, predictions = kind.split()
    y_true = {
        "real": rng.normal(size=scores.shape),
        "counts": rng.poisson(2, scores.shape),
        "binary": rng.integers(2, size=scores.shape),
        "signs": np.sign(rng.normal(size=scores.shape)),
        "onehot": np.eye(CLASSES)[labels],
        "sparse": labels,
    }[targets]
    y_pred = {
        "logits": scores,
        "sigmoid": 1 / (1 + np.exp(-scores)),
        "softmax": np.exp(scores) / np.exp(scores).sum(-1, keepdims=True),
        "classes": scores.argmax(-1),
    }[predictions]
    return y_true.astype("int32" if targets == "sparse" else "float32"), y_pred.astype("float32")


LOSSES = [
    ("MeanSquaredError", "real logits", {}),
    ("MeanSquaredError", "real logits", {"reduction": "sum"}),
    ("MeanSquaredError", "real logits", {"reduction": None}),
    ("MeanSquaredError", "real logits", {"reduction": "mean_with_sample_weight", "dtype": "float32"}),
    ("MeanAbsoluteError", "real logits", {}),
    ("MeanAbsolutePercentageError", "real logits", {}),
    ("MeanSquaredLogarithmicError", "counts logits", {}),
    ("Huber", "real logits", {"delta": 1.5}),
    ("LogCosh", "real logits", {}),
    ("CosineSimilarity", "real logits", {}),
    ("Hinge", "binary logits", {}),
    ("SquaredHinge", "signs logits", {}),
    ("KLDivergence", "onehot softmax", {}),
    ("Poisson", "counts sigmoid", {}),
    ("Dice", "binary sigmoid", {}),
    ("Dice", "binary sigmoid", {"axis": -1}),
    ("Tversky", "binary sigmoid", {}),
    ("Tversky", "binary sigmoid", {"alpha": 0.2, "beta": 0.7, "axis": -1}),
    ("CategoricalHinge", "onehot logits", {}),
    ("CategoricalGeneralizedCrossEntropy", "sparse softmax", {"q": 0.7}),
    ("SparseCategoricalFocalCrossentropy", "sparse softmax", {"alpha": [0.1, 0.2, 0.3, 0.4]}),
    ("SparseCategoricalFocalCrossentropy", "sparse logits", {"from_logits": True, "ignore_class": 2, "gamma": 0.5}),
    ("BinaryCrossentropy", "binary sigmoid", {}),
    ("BinaryCrossentropy", "binary logits", {"from_logits": True, "label_smoothing": 0.2}),
    ("BinaryFocalCrossentropy", "binary sigmoid", {}),
    ("BinaryFocalCrossentropy", "binary logits", {"from_logits": True, "apply_class_balancing": True, "gamma": 1.5}),
    ("CategoricalCrossentropy", "onehot sigmoid", {}),
    ("CategoricalCrossentropy", "onehot logits", {"from_logits": True, "label_smoothing": 0.2}),
    ("CategoricalFocalCrossentropy", "onehot softmax", {"alpha": [0.1, 0.2, 0.3, 0.4]}),
    ("CategoricalFocalCrossentropy", "onehot logits", {"from_logits": True, "label_smoothing": 0.1}),
    ("SparseCategoricalCrossentropy", "sparse softmax", {}),
    ("SparseCategoricalCrossentropy", "sparse logits", {"from_logits": True, "ignore_class": 2}),
    (
        "SparseCategoricalCrossentropy",
        "sparse logits",
        {"from_logits": True, "label_smoothing": 0.2, "ignore_class": 0},
    ),
]
MEANS = [
    ("Accuracy", "sparse classes", {}),
    ("BinaryAccuracy", "binary sigmoid", {"threshold": 0.3}),
    ("CategoricalAccuracy", "onehot logits", {}),
    ("SparseCategoricalAccuracy", "sparse logits", {}),
    ("TopKCategoricalAccuracy", "onehot logits", {"k": 2}),
    ("SparseTopKCategoricalAccuracy", "sparse logits", {"k": 3}),
    ("MeanSquaredError", "real logits", {}),
    ("MeanAbsoluteError", "real logits", {}),
    ("MeanAbsolutePercentageError", "real logits", {}),
    ("MeanSquaredLogarithmicError", "counts logits", {}),
    ("CosineSimilarity", "real logits", {}),
    ("BinaryCrossentropy", "binary logits", {"from_logits": True}),
    ("CategoricalCrossentropy", "onehot softmax", {"label_smoothing": 0.1}),
    ("SparseCategoricalCrossentropy", "sparse logits", {"from_logits": True, "ignore_class": 1}),
    ("LogCoshError", "real logits", {}),
    ("Hinge", "binary logits", {}),
    ("SquaredHinge", "signs logits", {}),
    ("CategoricalHinge", "onehot logits", {}),
    ("KLDivergence", "onehot softmax", {}),
    ("Poisson", "counts sigmoid", {}),
    ("PearsonCorrelation", "real logits", {}),
    ("ConcordanceCorrelation", "real logits", {}),
]
COUNTS = [
    ("RootMeanSquaredError", "real logits", {}),
    ("R2Score", "real logits", {}),
    ("R2Score", "real logits", {"class_aggregation": None}),
    ("R2Score", "real logits", {"class_aggregation": "variance_weighted_average", "num_regressors": 3}),
    ("TruePositives", "binary sigmoid", {}),
    ("TrueNegatives", "binary sigmoid", {"thresholds": [0.2, 0.7]}),
    ("FalsePositives", "binary sigmoid", {"thresholds": 0.3}),
    ("FalseNegatives", "binary sigmoid", {}),
    ("Precision", "binary sigmoid", {}),
    ("Precision", "onehot softmax", {"top_k": 2}),
    ("Recall", "binary sigmoid", {"thresholds": [0.3, 0.6], "class_id": 2}),
    ("Recall", "onehot softmax", {"top_k": 1, "class_id": 0}),
    ("F1Score", "onehot softmax", {}),
    ("F1Score", "onehot softmax", {"average": "weighted"}),
    ("F1Score", "binary sigmoid", {"average": "micro", "threshold": 0.4}),
    ("F1Score", "binary sigmoid", {"average": "macro", "threshold": 0.4}),
    ("FBetaScore", "binary sigmoid", {"average": "weighted", "beta": 0.5, "threshold": 0.4}),
    ("PrecisionAtRecall", "binary sigmoid", {"recall": 0.6}),
    ("RecallAtPrecision", "binary sigmoid", {"precision": 0.4, "num_thresholds": 1}),
    ("SensitivityAtSpecificity", "onehot softmax", {"specificity": 0.7, "class_id": 1}),
    ("SpecificityAtSensitivity", "binary sigmoid", {"sensitivity": 0.3, "num_thresholds": 11}),
    ("OneHotIoU", "onehot logits", {"num_classes": CLASSES, "target_class_ids": [0, 2]}),
    ("OneHotMeanIoU", "onehot classes", {"num_classes": CLASSES, "sparse_y_pred": True}),
    ("AUC", "binary sigmoid", {}),
    ("AUC", "binary logits", {"curve": "PR", "from_logits": True}),
    ("AUC", "binary sigmoid", {"curve": "PR", "summation_method": "minoring", "thresholds": [0.6, 0.1, 0.5]}),
    ("AUC", "binary sigmoid", {"curve": "PRGAIN", "summation_method": "majoring", "num_thresholds": 20}),
    ("AUC", "binary sigmoid", {"multi_label": True, "num_thresholds": 20}),
    ("AUC", "binary sigmoid", {"multi_label": True, "thresholds": [0.2, 0.7], "label_weights": [1, 2, 3, 4]}),
    ("AUC", "binary sigmoid", {"label_weights": [1, 2, 3, 4]}),
    ("MeanIoU", "sparse classes", {"num_classes": CLASSES + 1, "dtype": "float32"}),
    ("IoU", "sparse classes", {"num_classes": CLASSES, "target_class_ids": [0, 2], "ignore_class": 1}),
    ("MeanIoU", "onehot logits", {"num_classes": CLASSES, "sparse_y_true": False, "sparse_y_pred": False}),
]


def assert_close(actual, expected):
    assert np.shape(actual) == np.shape(expected)
    np.testing.assert_allclose(np.asarray(actual), np.asarray(expected), rtol=1e-4, atol=1e-5)


def masked(framework, y_pred, mask):
    tensor = framework.ops.convert_to_tensor(y_pred)
    tensor._keras_mask = None if mask is None else framework.ops.convert_to_tensor(mask)
    return tensor


def weightings(seed=1):
    rng = np.random.default_rng(seed)
    weights, mask = rng.uniform(size=(BATCH, LENGTH)).astype("float32"), rng.uniform(size=(BATCH, LENGTH)) < 0.7
    return [(None, None), (weights, None), (weights[:, :1], None), (None, mask), (weights, mask)]


def make(keras, family, name, options):
    keras.backend.clear_session(free_memory=False)
    ours, theirs = (getattr(getattr(framework, family), name)(**options) for framework in (mila, keras))
    config, expected = (json.loads(json.dumps(x.get_config(), default=lambda a: a.tolist())) for x in (ours, theirs))
    assert {key: config[key] for key in expected} == expected
    type(theirs).from_config(config)
    return type(ours).from_config(expected), theirs


@pytest.mark.parametrize(("name", "kind", "options"), LOSSES, ids=str)
def test_loss(keras, name, kind, options):
    import jax

    ours, theirs = make(keras, "losses", name, options)
    y_true, y_pred = draw(kind)
    sums_over_padding = name in ("Dice", "Tversky") and not options  # In Keras.
    for weights, mask in weightings()[: 3 if sums_over_padding else None]:
        expected = theirs(y_true, masked(keras, y_pred, mask), weights)
        assert_close(ours(y_true, masked(mila, y_pred, mask), weights), expected)

    @mila.jit
    def gradient(y_true, y_pred):
        with mila.GradientTape() as tape:
            loss = ours(y_true, y_pred)
        return tape.gradient(loss, y_pred)

    assert_close(gradient(y_true, y_pred), jax.jit(jax.grad(lambda p: theirs(y_true, p).sum()))(y_pred))


@pytest.mark.parametrize(("name", "options"), [("CTC", {}), ("Circle", {}), ("Circle", {"remove_diagonal": False})])
def test_loss_of_whole_rows(keras, name, options):
    import jax

    ours, theirs = make(keras, "losses", name, options)
    y_true, y_pred = np.array([[1, 1], [2, 3], [3, 0]] * 2), draw("real logits")[1]
    if name == "Circle":
        y_true, y_pred = y_true[:, 0], y_pred[:, 0] / np.linalg.norm(y_pred[:, 0], axis=1, keepdims=True)
    weights, tensor = np.linspace(1, 2, BATCH, dtype="float32"), mila.ops.array(y_pred)
    with mila.GradientTape() as tape:
        loss = ours(y_true, tensor, weights)
    expected = jax.jit(jax.value_and_grad(lambda p: theirs(y_true, p, weights)))(y_pred)
    assert_close(loss, expected[0])
    assert_close(tape.gradient(loss, tensor), expected[1])


def assert_same_state(ours, theirs):
    assert_close(ours.result(), theirs.result())
    assert ours.result().dtype == "float32"
    assert ours._direction == getattr(theirs, "_direction", None)
    for actual, expected in zip(ours.variables, theirs.variables, strict=True):
        assert actual.name == expected.name
        assert_close(actual.numpy(), expected.numpy())


@pytest.mark.parametrize(("name", "kind", "options"), MEANS, ids=str)
def test_mean_metric(keras, name, kind, options):
    ours, theirs = make(keras, "metrics", name, options)
    for weights, mask in weightings():
        if "ignore_class" in options and weights is None and mask is None:
            weights = np.ones((BATCH, LENGTH), "float32")  # Without any, Keras counts that class as losses of 0.
        for framework, metric in ((mila, ours), (keras, theirs)):
            metric.reset_state()
            for seed in range(2):
                y_true, y_pred = draw(kind, seed)
                metric.update_state(y_true, masked(framework, y_pred, mask), weights)
        if weights is None and mask is None:
            assert_same_state(ours, theirs)
        assert_close(ours.result(), theirs.result())


@pytest.mark.parametrize(("name", "kind", "options"), COUNTS, ids=str)
def test_counting_metric(keras, name, kind, options):
    ours, theirs = make(keras, "metrics", name, options)
    weights = np.arange(30, dtype=ours.dtype) % 4
    for seed, sample_weight in enumerate([None, weights]):
        batch = *draw(kind, seed, rows=(30,)), sample_weight
        mila.jit(ours.update_state)(*batch)
        theirs.update_state(*batch)
        assert_same_state(ours, theirs)


def test_binary_iou(keras):
    ours, theirs = make(keras, "metrics", "BinaryIoU", {"target_class_ids": [1], "threshold": 0.4})
    for metric in (ours, theirs):
        metric.update_state(*draw("binary sigmoid"))
    assert_same_state(ours, theirs)


@pytest.mark.parametrize("name", ["Mean", "Sum"])
def test_reduction(keras, name):
    ours, theirs = make(keras, "metrics", name, {})
    values, weights = draw("real logits")[0], weightings()[1][0]
    for batch in [(2.5,), (1.5, 32), (values,), (values, 0.5), (values, weights), (values, weights[:, 0])]:
        assert_close(ours(*batch), theirs(*batch))


FUNCTIONS = [
    ("losses", "binary_crossentropy", "binary sigmoid"),
    ("losses", "categorical_crossentropy", "onehot softmax"),
    ("losses", "sparse_categorical_crossentropy", "sparse softmax"),
    ("losses", "huber", "real logits"),
    ("losses", "kl_divergence", "onehot softmax"),
    ("losses", "mean_absolute_error", "real logits"),
    ("losses", "mean_squared_error", "real logits"),
    ("metrics", "binary_accuracy", "binary sigmoid"),
    ("metrics", "categorical_accuracy", "onehot logits"),
    ("metrics", "sparse_categorical_accuracy", "sparse logits"),
    ("metrics", "sparse_top_k_categorical_accuracy", "sparse logits"),
]


@pytest.mark.parametrize(("family", "name", "kind"), FUNCTIONS)
def test_function(keras, family, name, kind):
    options = {"k": 2} if "top_k" in name else {}
    assert_close(*(getattr(getattr(framework, family), name)(*draw(kind), **options) for framework in (mila, keras)))


def test_function_wrapped_as_a_metric(keras):
    ours, theirs = (f.metrics.MeanMetricWrapper(f.losses.huber, name="h", delta=0.5) for f in (mila, keras))
    ours = type(ours).from_config(ours.get_config())
    for metric in (ours, theirs):
        metric.update_state(*draw("real logits"))
    assert_same_state(ours, theirs)
