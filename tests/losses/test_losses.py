import numpy as np
import pytest

import mila
from mila import losses, ops
from mila.backend.core.buffer import Spec
from mila.losses.loss import LossFunctionWrapper

Y, P = np.float32([[0, 1], [1, 0]]), np.float32([[0.4, 0.6], [0.1, 0.9]])
RIGHT = np.array([0.6, 0.1])
"""The probability that each row of `P` gives its target."""


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("mse", (1 - RIGHT) ** 2),
        ("MAE", 1 - RIGHT),
        ("mape", 50 * (1 - RIGHT) * (1 + 1e7)),
        ("msle", np.mean((np.log1p(Y) - np.log1p(P)) ** 2, -1)),
        ("huber", (1 - RIGHT) ** 2 / 2),
        ("log_cosh", np.log(np.cosh(1 - RIGHT))),
        ("cosine_similarity", -RIGHT / np.hypot(RIGHT, 1 - RIGHT)),
        ("hinge", 1.5 - RIGHT),
        ("squared_hinge", ((1 - RIGHT) ** 2 + (2 - RIGHT) ** 2) / 2),
        ("kld", -np.log(RIGHT)),
        ("poisson", (1 - np.log(RIGHT)) / 2),
        ("dice", 1 - 2 * 0.7 / 4),
        ("tversky", 1 - 2 * 0.7 / 4),
        ("categorical_hinge", 2 - 2 * RIGHT),
        ("binary_crossentropy", -np.log(RIGHT)),
        ("binary_focal_crossentropy", -((1 - RIGHT) ** 2) * np.log(RIGHT)),
        ("categorical_crossentropy", -np.log(RIGHT)),
        ("categorical_focal_crossentropy", -0.25 * (1 - RIGHT) ** 2 * np.log(RIGHT)),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_function(device, name, expected):
    np.testing.assert_allclose(losses.get(name)(Y, P), expected, rtol=1e-5)


@pytest.mark.parametrize("name", [name for name in losses.__all__ if name[0].isupper() and name != "Loss"])
def test_class_survives_its_config_and_compiles(device, name):
    loss = getattr(losses, name)(reduction="sum")
    y_true, y_pred = (Y.argmax(-1) if loss._takes_class_numbers else Y), P
    if name in ("CTC", "Circle"):
        y_true, y_pred = (Y, np.stack([P, P])) if name == "CTC" else (np.arange(4) // 2, np.concatenate([P, P]))
    rebuilt = losses.deserialize(losses.serialize(loss))
    expected = np.sum(loss.call(y_true, y_pred).numpy())
    np.testing.assert_allclose(mila.jit(rebuilt.__call__)(y_true, y_pred), expected, rtol=1e-5)


def test_a_generalized_cross_entropy_of_a_confident_mistake_has_a_gradient(device):
    logits = ops.array([[0.0, 200.0]])
    with mila.GradientTape() as tape:
        loss = losses.CategoricalGeneralizedCrossEntropy(q=0.01)([0], ops.softmax(logits))
    np.testing.assert_allclose(loss, 100 * (1 - np.exp(-2)), rtol=1e-5)
    np.testing.assert_allclose(tape.gradient(loss, logits), [[-np.exp(-2), np.exp(-2)]], rtol=1e-5)


def test_rows_without_pairs_or_weight_have_no_part_in_a_circle_loss(run):
    vectors = ops.normalize(np.random.default_rng(0).normal(size=(5, 3)).astype("float32"))
    labels, loss = np.array([2**24, 2**24, 2**24 + 1, 7, 7]), losses.Circle(gamma=4)

    def with_gradient(labels, vectors, weights):
        with mila.GradientTape() as tape:
            value = loss(labels, vectors, weights)
        return value, tape.gradient(value, vectors)

    value, gradient = run(with_gradient)(labels, vectors, np.float32([1, 1, 1, 1, 0]))
    each = np.asarray(losses.circle(labels[:4], vectors[:4], gamma=4))
    assert list(each > 0) == [True, True, False, False]
    np.testing.assert_allclose(value, each[:2].mean(), rtol=1e-5)
    assert list(np.abs(gradient).sum(1) > 0) == [True] * 4 + [False]


@pytest.mark.parametrize(
    ("reduction", "weights", "mask", "expected"),
    [
        ("sum_over_batch_size", None, None, 2.5),
        ("mean", 2.0, None, 5),
        ("mean", [1, 0], None, 0.75),
        ("mean", None, [[1, 0], [1, 1]], 8 / 3),
        ("mean", [[2, 2], [0, 1]], [[1, 0], [1, 1]], 2),
        ("mean", None, [[0, 0], [0, 0]], 0),
        ("sum", [1, 2], [[1, 0], [1, 1]], 15),
        ("mean_with_sample_weight", [[3, 1], [0, 1]], [[1, 0], [1, 1]], 7 / 4),
        (None, [1, 2], [[1, 0], [1, 1]], [[1, 0], [6, 8]]),
    ],
)
def test_weights_masks_and_reductions(device, reduction, weights, mask, expected):
    y_pred = ops.convert_to_tensor([[[1.0], [2.0]], [[3.0], [4.0]]])
    y_pred._keras_mask = mask and ops.convert_to_tensor(mask, "bool")
    loss = losses.MeanAbsoluteError(reduction)(np.zeros((2, 2, 1)), y_pred, weights)
    np.testing.assert_allclose(loss, expected, rtol=1e-6)


@pytest.mark.parametrize("labels", [[1, 0], [[1], [0]], [1.0, 0.0]])
def test_sparse_labels_in_any_form(device, labels):
    np.testing.assert_allclose(losses.sparse_categorical_crossentropy(labels, P), -np.log(RIGHT), rtol=1e-5)


def test_classes_on_another_axis(device):
    loss = losses.sparse_categorical_crossentropy([[1, 0]], np.log(P).T[None], from_logits=True, axis=1)
    np.testing.assert_allclose(loss, [-np.log(RIGHT)], rtol=1e-5)


def test_an_ignored_class_does_not_count(device):
    loss = losses.SparseCategoricalCrossentropy(ignore_class=-1)([-1, 0], P)
    assert float(loss) == pytest.approx(-np.log(0.1), rel=1e-5)


@pytest.mark.parametrize(("name", "y_true"), [("sparse_categorical", [0]), ("categorical", [[1, 0]])])
def test_a_saturated_softmax_still_gives_its_loss(device, name, y_true):
    loss = LossFunctionWrapper(losses.get(f"{name}_crossentropy"))
    assert float(loss(y_true, ops.softmax([[-100.0, 100.0]]))) == 200


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("shape", [(1, 2), (1, 2, 1)])
@pytest.mark.parametrize("loss", [losses.BinaryCrossentropy(), LossFunctionWrapper(losses.binary_crossentropy)])
def test_a_saturated_sigmoid_still_gives_its_loss_and_gradient(device, loss, shape, dtype):
    logits = ops.convert_to_tensor(np.reshape([-100, 100], shape), dtype)
    with mila.GradientTape() as tape:
        value = loss([[1, 0]], ops.sigmoid(logits))
    assert float(value) == 100
    assert tape.gradient(value, logits).numpy().ravel().tolist() == [-0.5, 0.5]


@pytest.mark.parametrize("from_logits", [True, False])
def test_16_bit_logits_go_straight_to_the_fused_loss(device, from_logits):
    loss = losses.SparseCategoricalCrossentropy(from_logits)
    step = mila.jit(lambda labels, logits: loss(labels, logits if from_logits else ops.softmax(logits)))
    nodes = step.prepare(Spec((4, 3), "int32"), Spec((4, 3, 7), "bfloat16"))[0].program.graph.nodes
    assert [node.op.name for node in nodes] == ["softmax_cross_entropy", "region"]
    assert nodes[0].inputs[0].dtype == "bfloat16"


def test_16_bit_predictions_are_compared_in_float32(device):
    y_pred = ops.convert_to_tensor([[300.0]], "float16")
    assert float(losses.MeanSquaredError()([[0.0]], y_pred)) == float(losses.mean_squared_error([0.0], y_pred)) == 9e4


class Pinball(losses.Loss):
    def __init__(self, quantile, name="pinball", reduction="mean"):
        super().__init__(name, reduction)
        self.quantile = quantile

    def call(self, y_true, y_pred):
        return ops.maximum(self.quantile * (y_true - y_pred), (self.quantile - 1) * (y_true - y_pred))

    def get_config(self):
        return super().get_config() | {"quantile": self.quantile}


def test_subclass_whose_setting_changes():
    loss = Pinball.from_config(Pinball(0.75).get_config())
    compiled = mila.jit(loss.__call__)
    assert float(compiled(np.int32([4, 0]), np.float32([0, 0]))) == 1.5
    loss.quantile = 0.25
    assert float(compiled(np.int32([4, 0]), np.float32([0, 0]))) == 0.5


def test_get():
    assert isinstance(losses.get("Huber"), losses.Huber)
    assert losses.get(None) is None
    for unknown in ("crossentropy", 3):
        with pytest.raises(ValueError, match=str(unknown)):
            losses.get(unknown)


ON_SYMBOLS = {
    "sparse": (lambda y, p: losses.sparse_categorical_crossentropy(y, p, ignore_class=0), Y[:, 1], P),
    "focal": (lambda y, p: losses.categorical_focal_crossentropy(y, y_pred=p, alpha=[0.2, 0.8]), Y, P),
    "logits": (lambda y, p: losses.binary_crossentropy(y, ops.sigmoid(100 * p)), Y, P),
    "tversky": (lambda y, p: losses.tversky(y, p, axis=-1), Y, P),
    "ctc": (losses.ctc, Y, np.stack([P, P])),
    "correlation": (mila.metrics.pearson_correlation, Y, P),
}


@pytest.mark.parametrize(("function", "y_true", "y_pred"), ON_SYMBOLS.values(), ids=ON_SYMBOLS)
def test_a_function_of_symbols_is_a_step_of_a_saved_model(function, y_true, y_pred, tmp_path):
    data = [y_true.astype("int32"), y_pred]
    inputs = [mila.Input([None] * (x.ndim - 1) if x.ndim > 2 else x.shape[1:], dtype=x.dtype) for x in data]
    mila.Model(inputs, function(*inputs)).save(tmp_path / "model.keras")
    found = mila.saving.load_model(tmp_path / "model.keras").predict(data, verbose=0)
    np.testing.assert_allclose(found, function(*data), rtol=1e-5)
