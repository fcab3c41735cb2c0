"""Which steps ranks can share. Judging one runs nothing, so it needs no launcher."""

import numpy as np
import pytest

import mila
from mila import layers, ops
from mila.data.packing import MaskedWeights
from mila.distribution import own_rows, total
from mila.graph.sharing import Share
from mila.training import row_analysis, separability
from mila.training.running import specs_of
from tests.applications import tiny
from tests.layers.assorted import IMAGE, ROWS
from tests.layers.images import cases
from tests.peers.test_losses_and_metrics import COUNTS, LOSSES, MEANS, draw

X = np.ones((6, 4), "float32")


@pytest.fixture(autouse=True)
def always_judged(monkeypatch):
    """A step that cannot be judged is trusted, which would make these tests pass for nothing."""
    rehearsal = separability._Rehearsal

    def strict(*arguments):
        try:
            return rehearsal(*arguments)
        except Exception as error:
            pytest.fail(f"The step cannot be rehearsed: {error!r}")

    monkeypatch.setattr(separability, "_Rehearsal", strict)
    monkeypatch.setattr(row_analysis.Mismatch, "__init__", lambda _: pytest.fail("The traces differ."))


def rules(model, *data, step="train"):
    """By the variables' names."""
    step = getattr(model._steps, step)
    step._rules.find(specs_of(data), Share(0, 2, 12))
    return {variable.name: rule.name for variable, rule in step._rules.by_variable.items()}


class Through(layers.Layer):
    """Shows its input to a function, and passes on what that gives or else the input."""

    def __init__(self, function):
        super().__init__()
        self.function, self.supports_masking = function, True
        self.state = self.add_weight((), "zeros", trainable=False, name="state")
        self.gain = self.add_weight((), "ones")

    def call(self, x):
        result = self.function(self, x := x * self.gain)
        return result if isinstance(result, mila.Tensor) else x


def compiled(*stack, loss="mse", kind=mila.Sequential, **options):
    model = kind([*stack] or [layers.Dense(4)])
    model.compile("adam", loss, **options)
    return model


@pytest.mark.parametrize(("name", "kind", "options"), LOSSES + MEANS + COUNTS, ids=str)
def test_built_in_losses_and_metrics_are_shared(name, kind, options):
    (y, x), weights = draw(kind), np.ones((6, 5), "float32")
    if (name, kind, options) in LOSSES:
        arguments = {"loss": getattr(mila.losses, name)(**options)}
    else:
        metric = getattr(mila.metrics, name)(**options)
        arguments = {"loss": lambda _, y: y, "weighted_metrics": [metric]}
    model = compiled(Through(lambda *_: None), **arguments)
    is_scalar = name in ("Dice", "Tversky") and not options
    for extra in [()] if is_scalar else [(), (weights,), (MaskedWeights(weights, weights > 0),)]:
        assert set(rules(model, x, y, *extra).values()) <= {"MEAN"}


def test_a_loss_for_each_sequence_is_shared_and_one_of_pairs_is_not():
    labels = np.ones((6, 1), "int32")
    assert rules(compiled(layers.Masking(), layers.Dense(4), loss="ctc"), np.ones((6, 5, 4), "float32"), labels) == {}
    with pytest.raises(ValueError, match=r"Circle.*across rows"):
        rules(compiled(loss=mila.losses.Circle()), X, labels)


@pytest.mark.parametrize("row", [row for row in ROWS if row.shapes != IMAGE[1:] and "mask" not in row.call], ids=str)
def test_built_in_layers_are_shared(row):
    layer = getattr(layers, row.name)(**row.arguments)

    class Holder(mila.Model):
        def __init__(self):
            super().__init__()
            self.layer, self.head = layer, Through(lambda *_: None)

        def call(self, x):
            return self.head(ops.cast(mila.tree.flatten(row.apply(layers, self.layer, x))[0], "float32"))

    model = Holder()
    model.compile("sgd", lambda _, y: y)
    assert rules(model, row.inputs(), X) == {}


@pytest.mark.parametrize("name", cases.ALL)
def test_image_layers_are_shared(name):
    model = compiled(cases.make(name), layers.Conv2D(2, 1), layers.GlobalMaxPooling2D(), layers.Dense(4))
    assert rules(model, cases.photos(6, 32, 48), X) == {}


@pytest.mark.parametrize("kind", tiny.KINDS)
def test_language_models_are_shared(kind):
    model, ids = tiny.tiny(kind), tiny.IDS.astype("int32")
    model.compile("muon", mila.losses.SparseCategoricalCrossentropy(from_logits=True, ignore_class=0))
    assert rules(model, ids, ids) == {}


def scanned(function):
    return lambda layer, x: ops.scan(lambda c, _: (c + 1, function(layer, x * c)), 1.0, length=3)[1]


def in_a_loop(function):
    def turn(layer, x):
        function(layer, x)
        return x

    return lambda layer, x: scanned(turn)(layer, x)[0]


def at_times(function):
    return lambda layer, x: ops.cond(layer.gain > 0, lambda: in_a_loop(function)(layer, x), lambda: x)


def alone(function):
    def exempt(layer, x):
        with own_rows():
            return function(layer, x)

    return exempt


RIGHT = {
    "a mean": lambda s, x: s.add_loss(ops.mean(x**2)),
    "a sum over the size": lambda s, x: s.add_loss(ops.sum(x) / ops.cast(ops.shape(x)[0], "float32")),
    "a sum over a sum of ones": lambda s, x: s.add_loss(ops.sum(x) / ops.sum(ops.ones_like(x))),
    "means of parts": lambda s, x: s.add_loss(sum(ops.mean(ops.sum(x[:, i:], 1)) for i in range(3))),
    "a matrix for each row": lambda s, x: x * ops.det(ops.reshape(x, (-1, 2, 2)))[:, None],
    "a system for each row": lambda s, x: ops.transpose(ops.solve(s.gain * ops.eye(4), ops.transpose(x))),
    "a term that is switched off": lambda s, x: s.add_loss(0 * ops.log(ops.max(x))),
    "a penalty": lambda s, x: s.add_loss(ops.sum(s.gain**2)),
    "a total": lambda s, x: s.add_loss(ops.sqrt(total(ops.sum(x**2)))),
    "synchronized moments": lambda s, x: x - ops.moments(x, 0, synchronized=True)[1],
    "own rows": alone(lambda s, x: ops.softmax(x @ ops.transpose(x)) @ x),
    "own rows in a loop": lambda s, x: scanned(alone(lambda _, y: y - ops.mean(y, 0)))(s, x)[0],
    "both halves in one batch": lambda s, x: ops.subtract(*ops.split(ops.tanh(ops.concatenate([x, -x])), 2)),
    "rows among steps": lambda s, x: ops.reshape(ops.softmax(ops.reshape(x, (-1, 2))), x.shape),
    "picking within rows": lambda s, x: ops.take_along_axis(x, ops.argsort(x, 1), 1),
    "a map over rows": lambda s, x: ops.map(ops.softmax, x),
    "a vectorized map": lambda s, x: ops.vectorized_map(lambda row: row / ops.sum(row), x),
    "noise": lambda s, x: mila.random.dropout(x, 0.5) + mila.random.normal(x.shape),
    "a moving mean": lambda s, x: s.state.assign(0.9 * s.state + 0.1 * ops.mean(x)),
}
POOLED = {
    "a peak": (lambda s, x: s.state.assign(ops.maximum(s.state, ops.max(abs(x)))), "MAX"),
    "a moving minimum": (lambda s, x: s.state.assign(0.9 * s.state + 0.1 * ops.min(x)), "MIN"),
    "a count": (lambda s, x: s.state.assign_add(len(x)), "ADDED"),
    "two sums": (lambda s, x: s.state.assign_add(ops.sum(x)).assign_sub(ops.sum(x > 0)), "ADDED"),
    "sums in a loop": (in_a_loop(lambda s, x: s.state.assign_add(ops.sum(x))), "ADDED"),
    "a sum at times": (at_times(lambda s, x: s.state.assign_add(ops.sum(x))), "ADDED"),
    "the last sum": (lambda s, x: s.state.assign(ops.sum(x)), "SUM"),
}
WRONG = {
    "a sum": (lambda s, x: s.add_loss(1e-9 * ops.sum(x)), "add_loss"),
    "a sum over a fixed size": (lambda s, x: s.add_loss(ops.sum(x) / 12), "where a mean is needed"),
    "a term for each row": (lambda s, x: s.add_loss(ops.mean(x, 1)), "where a mean is needed"),
    "a ratio": (lambda s, x: s.add_loss(ops.sum(x) / ops.sum(x > 0)), "ratio"),
    "a root": (lambda s, x: s.add_loss(ops.sqrt(ops.mean(x))), "root"),
    "a covariance": (lambda s, x: s.add_loss(ops.mean((ops.transpose(x) @ x) ** 2)), "across rows"),
    "a variance": (lambda s, x: s.add_loss(ops.mean(ops.var(x, 0))), "across rows"),
    "a maximum": (lambda s, x: s.add_loss(ops.max(x)), "across rows"),
    "a total of pairs": (lambda s, x: s.add_loss(total(ops.sum(x @ ops.transpose(x)))), "across rows"),
    "centring": (lambda s, x: x - ops.mean(x, 0), "across rows"),
    "scaling": (lambda s, x: x / ops.max(x), "across rows"),
    "a softmax": (lambda s, x: ops.softmax(x, 0), "across rows"),
    "a running sum": (lambda s, x: ops.cumsum(x, 0), "across rows"),
    "sorting": (lambda s, x: ops.sort(x, 0), "across rows"),
    "a factor of the rows": (lambda s, x: ops.qr(x)[0], "across rows"),
    "singular values": (lambda s, x: s.add_loss(ops.norm(x, "nuc")), "across rows"),
    "pairs in a loop": (lambda s, x: scanned(lambda _, y: y @ ops.transpose(y) @ y)(s, x)[0], "across rows"),
    "the next row": (lambda s, x: x * ops.roll(x, 1, 0), "places"),
    "the rows reversed": (lambda s, x: x * x[::-1], "places"),
    "the first row": (lambda s, x: x - x[0], "places"),
    "halves": (lambda s, x: s.add_loss(ops.mean(x[: len(x) // 2])), "places"),
    "a moving sum": (lambda s, x: s.state.assign(0.9 * s.state + ops.sum(x)), "state"),
    "the peak of means": (lambda s, x: s.state.assign(ops.maximum(s.state, ops.mean(x))), "state"),
    "a sum of peaks": (lambda s, x: s.state.assign_add(ops.max(x)).assign_add(ops.min(x)), "state"),
}


@pytest.mark.parametrize("name", RIGHT)
def test_a_right_layer_passes(name):
    model = compiled(Through(RIGHT[name]))
    assert rules(model, X, X) == rules(model, X, X, step="test") == {}


@pytest.mark.parametrize("name", POOLED)
def test_a_variable_is_pooled_by_what_it_keeps(name):
    function, rule = POOLED[name]
    assert rules(compiled(Through(function)), X, X) == {"state": rule}


@pytest.mark.parametrize("name", WRONG)
@pytest.mark.parametrize("step", ["train", "test"])
def test_a_wrong_layer_is_named(name, step):
    function, cause = WRONG[name]
    with pytest.raises(ValueError, match=f"(Through|_step).*{cause}"):
        rules(compiled(Through(function)), X, X, step=step)


def stepping(loss_of, change=lambda gradient: gradient, logs=lambda y: {}):
    class Own(mila.Sequential):
        def train_step(self, data):
            with mila.GradientTape() as tape:
                loss = loss_of(self, data[0])
            self.optimizer.apply(map(change, tape.gradient(loss, self.trainable_weights)), self.trainable_weights)
            return logs(self(data[0]))

    return compiled(kind=Own)


def penalty(model, x):
    with mila.GradientTape() as tape:
        score = ops.sum(model(x))
    return ops.mean((ops.norm(tape.gradient(score, x), axis=1) - 1) ** 2)


def adversarial(model, x):
    with mila.GradientTape() as tape:
        loss = ops.mean(model(x))
    return ops.mean(model(x + ops.sign(tape.gradient(loss, x))))


def mean(model, x):
    return ops.mean(model(x))


def test_own_steps_are_judged_by_their_gradients_and_logs():
    for model in (
        stepping(penalty),
        stepping(adversarial),
        stepping(lambda model, x: total(ops.sum(model(x)))),
        stepping(mean, logs=lambda y: {"mean": ops.mean(y), "columns": ops.mean(y, 0)}),
    ):
        assert rules(model, X, X) == {}
    for model, cause in (
        (stepping(lambda model, x: model(x)), "a mean is needed.*gradients"),
        (stepping(mean, ops.sign), "function of a statistic.*gradients"),
        (stepping(mean, logs=lambda y: {"hits": ops.sum(y > 0)}), "a mean is needed.*hits"),
        (stepping(mean, logs=lambda y: {"peaks": ops.max(y, 0)}), "across rows.*log 'peaks'"),
    ):
        with pytest.raises(ValueError, match=cause):
            rules(model, X, X)


@pytest.mark.parametrize("policy", ["float32", "mixed_float16", "bfloat16"])
def test_a_model_of_many_parts_is_shared(policy):
    options = {"dtype": policy, "kernel_regularizer": "l2", "activity_regularizer": "l1"}
    model = compiled(
        layers.Embedding(9, 8, mask_zero=True, dtype=policy),
        layers.Bidirectional(layers.LSTM(4, return_sequences=True, dropout=0.1, recurrent_dropout=0.1)),
        layers.RNN(layers.SimpleRNNCell(4), return_sequences=True),
        layers.BatchNormalization(dtype=policy),
        layers.BatchNormalization(synchronized=True),
        layers.TimeDistributed(layers.Dense(4)),
        layers.GRU(4, return_sequences=True),
        layers.ActivityRegularization(0.1, 0.1),
        layers.Dense(9, "softmax", **options),
        loss="sparse_categorical_crossentropy",
        metrics=["accuracy"],
    )
    model.optimizer = mila.optimizers.LossScaleOptimizer(mila.optimizers.Muon(gradient_accumulation_steps=2))
    ids = np.ones((6, 5), "int32")
    assert rules(model, ids, ids) == {}
