import pickle

import numpy as np
import pytest

import mila
from mila import layers, ops
from tests.layers.checks import CHECKS, Case

X = np.random.default_rng(0).standard_normal((3, 6, 4), dtype="float32")
KINDS = pytest.mark.parametrize("kind", [layers.SimpleRNN, layers.LSTM, layers.GRU])
CASES = [
    Case(lambda: layers.SimpleRNN(3, "relu", return_sequences=True), [(4, 2)]),
    Case(lambda: layers.LSTM(3, return_state=True, dropout=0.5, unit_forget_bias=False), [(4, 2)]),
    Case(lambda: layers.GRU(3, reset_after=False, go_backwards=True), [(4, 2)]),
    Case(lambda: layers.RNN([layers.GRUCell(3), layers.LSTMCell(2)], return_state=True), [(4, 2)]),
    Case(lambda: layers.Bidirectional(layers.GRU(3, return_sequences=True), "sum"), [(4, 2)]),
    Case(lambda: layers.TimeDistributed(layers.Conv1D(3, 2)), [(4, 3, 2)]),
]


@pytest.mark.parametrize("check", CHECKS, ids=lambda check: check.__name__)
@pytest.mark.parametrize("case", CASES, ids=str)
def test_layer(case, check, device):
    check(case)


class RunningSum(layers.Layer):
    state_size = 4

    def call(self, inputs, states):
        return 2 * (states[0] + inputs), [states[0] + inputs]


@KINDS
def test_layer_repeats_its_cell(kind, device):
    layer = kind(5, return_sequences=True, return_state=True, bias_initializer="random_normal")
    outputs, *last = layer(X)
    states = layer.get_initial_state(3)
    for step in range(6):
        output, states = layer.cell(X[:, step], states)
        np.testing.assert_allclose(outputs[:, step], output, atol=1e-5)
    np.testing.assert_allclose(last, states, atol=1e-5)


def test_lstm_is_bound_to_one_operation_and_remembers_at_first(device):
    layer = layers.LSTM(2)
    layer.build(X.shape)
    assert [operation.type for operation in layer.operations] == ["linear", "lstm"]
    assert layer.cell.bias.numpy().tolist() == [0, 0, 1, 1, 0, 0, 0, 0]


@KINDS
def test_padding_changes_nothing_in_a_stack(kind, device):
    first, second = layers.Bidirectional(kind(3, return_sequences=True)), kind(2, go_backwards=True)
    padded = np.insert(X, [0, 2, 6], 9, axis=1)
    masked = second(layers.TimeDistributed(layers.Identity())(first(layers.Masking(9)(padded))))
    np.testing.assert_allclose(masked, second(first(X)), atol=1e-5)
    assert masked._keras_mask is None


@KINDS
def test_stateful_layer_continues_until_reset(kind, device):
    layer = kind(5, stateful=True)
    step = mila.jit(layer)
    whole = step(X).numpy()
    layer.reset_state()
    step(X[:, :2])
    np.testing.assert_allclose(step(X[:, 2:]), whole, atol=1e-5)
    assert [weight.name for weight in layer.weights] == ["kernel", "recurrent_kernel", "bias"]
    assert set(layer.states) <= set(layer.variables)
    np.testing.assert_allclose(pickle.loads(pickle.dumps(layer))(X), layer(X), atol=1e-5)


def test_custom_cell_with_a_mask():
    mask = np.arange(6) % np.array([[1], [2], [9]]) == [[0], [1], [0]]
    outputs, total = layers.RNN(RunningSum(), return_sequences=True, return_state=True)(X, mask=mask)
    np.testing.assert_allclose(outputs, 2 * np.cumsum(X * mask[..., None], 1), atol=1e-5)
    np.testing.assert_allclose(total, (X * mask[..., None]).sum(1), atol=1e-5)


def test_subclass_of_a_built_in_cell_is_called():
    class Silent(layers.LSTMCell):
        def call(self, inputs, states, training=False):
            output, states = super().call(inputs, states, training)
            return 0 * output, states

    assert not layers.RNN([layers.GRUCell(3), Silent(2)])(X).numpy().any()


def test_bidirectional_copies_unregistered_parts():
    np.testing.assert_allclose(layers.Bidirectional(layers.RNN(RunningSum()), "ave")(X), 2 * X.sum(1), atol=1e-5)
    both = layers.Bidirectional(layers.GRU(2, activation=lambda x: ops.sin(x), name="g"))
    assert both(X).shape == (3, 4)
    assert not np.array_equal(both.forward_layer.cell.kernel, both.backward_layer.cell.kernel)
    again = layers.Bidirectional.from_config(layers.Bidirectional(layers.GRU(2, name="g")).get_config())
    assert (again.forward_layer.name, again.backward_layer.name) == ("forward_g", "backward_g")


def test_dropout_drops_the_same_features_at_each_step(device):
    identity = {"kernel_initializer": "identity", "recurrent_initializer": "zeros"}
    layer = layers.SimpleRNN(50, None, **identity, dropout=0.25, return_sequences=True, seed=0)
    x = np.ones((40, 3, 50), "float32")
    y = layer(x, training=True).numpy()
    assert (y == y[:, :1]).all()
    assert (y == 0).mean() == pytest.approx(0.25, abs=0.04)
    assert y.max() == pytest.approx(4 / 3)
    assert (layer(x).numpy() == 1).all()


def test_recurrent_dropout_drops_the_same_units_at_each_step(device):
    identity = {"kernel_initializer": "zeros", "recurrent_initializer": "identity"}
    layer = layers.SimpleRNN(50, None, **identity, recurrent_dropout=0.5, seed=0)
    y = layer(np.ones((40, 3, 1)), initial_state=np.ones((40, 50)), training=True).numpy()
    assert set(y.ravel()) == {0, 8}
    assert (y == 0).mean() == pytest.approx(0.5, abs=0.04)


@pytest.mark.parametrize("kind", [layers.LSTM, layers.GRU])
def test_recurrent_dropout_acts_only_in_training(kind):
    layer = kind(5, recurrent_dropout=0.5)
    assert np.array_equal(layer(X), layer(X))
    assert not np.allclose(layer(X, training=True), layer(X), atol=1e-3)


@KINDS
def test_unknown_axes_and_mixed_precision(kind, device):
    layer = kind(5, return_sequences=True, return_state=True, dtype="mixed_float16")
    outputs, h, *_ = layer(mila.Input((None, 4)))
    assert (outputs.shape, h.shape, outputs.dtype) == ((None, None, 5), (None, 5), "float16")
    wide = kind(5, return_sequences=True)
    wide.build(X.shape)
    wide.set_weights(layer.get_weights())
    np.testing.assert_allclose(layer(X)[0], wide(X), atol=1e-2)
    assert layer(X[:0])[0].shape == (0, 6, 5)


def test_time_distributed_hands_inner_masks_on():
    ids = np.array([[[1, 2, 0], [3, 0, 0], [0, 0, 0]]])
    embed, encode = layers.Embedding(4, 2, mask_zero=True), layers.TimeDistributed(layers.GRU(3))
    sentences = encode(layers.TimeDistributed(embed)(ids))
    np.testing.assert_allclose(sentences[:, 1], encode.layer(embed(ids[:, 1, :1])), atol=1e-6)
    assert sentences._keras_mask.numpy().tolist() == [[True, True, False]]


def stateful_on(*batches):
    layer = layers.GRU(2, stateful=True)
    return [layer(batch) for batch in batches]


@pytest.mark.parametrize(
    "mistake, message",
    [
        (lambda: layers.LSTM(0), "units=0"),
        (lambda: layers.LSTM(2, dropout=1.5), "dropout=1.5"),
        (lambda: layers.GRU(2, time_major=True), "time_major"),
        (lambda: layers.LSTM(2)(X[0]), r"\(6, 4\)"),
        (lambda: layers.LSTM(2)(X[:, :0]), "at least one time step"),
        (lambda: layers.LSTM(2)(X, initial_state=[np.ones((3, 2))]), r"`initial_state` of shapes \[\(3, 2\), \(3, 2\)"),
        (lambda: layers.LSTM(2)(X, mask=np.ones((3, 5), bool)), r"mask of shape \(3, 6\)"),
        (lambda: layers.RNN(layers.Dense(2)), "state_size"),
        (lambda: stateful_on(mila.Input((6, 4))), "fixed batch size"),
        (lambda: stateful_on(X, X[:2]), "batch_size=3"),
        (lambda: layers.Bidirectional(layers.Dense(2)), "wraps recurrent layers"),
        (lambda: layers.Bidirectional(layers.GRU(2), "max"), "merge_mode='max'"),
        (lambda: layers.Bidirectional(layers.GRU(2), backward_layer=layers.GRU(2)), "go_backwards"),
        (
            lambda: layers.Bidirectional(layers.GRU(2, stateful=True), backward_layer=layers.GRU(2, go_backwards=True)),
            r"backward_layer\.stateful",
        ),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises(ValueError, match=message):
        mistake()


def test_gru_is_bound_to_one_operation_with_the_second_row_of_its_bias(device):
    layer = layers.GRU(2, bias_initializer="random_normal")
    layer.build(X.shape)
    linear, gru = layer.operations
    assert (linear.type, gru.type) == ("linear", "gru")
    biases = [operation.context.download(operation.parameters[1]) for operation in (linear, gru)]
    np.testing.assert_array_equal(biases, layer.cell.bias.numpy())


def test_the_states_of_a_saved_encoder_are_a_list_as_in_keras():
    source, layer = mila.Input((None, 3)), layers.LSTM(2, return_state=True)
    layer(source)
    states = mila.Model(source, layer.output[1:]).predict(np.ones((1, 4, 3)))
    assert isinstance(states, list) and len(states) == 2


def test_a_cell_of_layers_needs_no_build(device):
    class Cell(layers.Layer):
        state_size = 4

        def __init__(self):
            super().__init__()
            self.dense = layers.Dense(4, kernel_initializer="ones")

        def call(self, x, states):
            h = self.dense(x) + states[0]
            return h, [h]

    for cell in (Cell(), [Cell()]):
        np.testing.assert_array_equal(layers.RNN(cell)(np.ones((2, 3, 5))), np.full((2, 4), 15))


def test_both_directions_of_a_subclass_keep_their_config():
    class Own(layers.LSTM):
        def __init__(self, units, **kwargs):
            super().__init__(units, **kwargs)

    with mila.saving.custom_object_scope({"Own": Own}):
        again = layers.Bidirectional.from_config(layers.Bidirectional(Own(4)).get_config())
    assert (again.forward_layer.go_backwards, again.backward_layer.go_backwards) == (False, True)


def test_a_cell_with_its_own_call_gets_the_same_masks_at_each_step(run):
    class Shown(layers.GRUCell):
        def call(self, inputs, states, training=False):
            masks = [self.get_dropout_mask(inputs), self.get_recurrent_dropout_mask(states[0])]
            return ops.concatenate(masks, -1), states

    layer = layers.RNN(Shown(20, dropout=0.5, recurrent_dropout=0.5), return_sequences=True)
    masks = run(lambda x: layer(x, training=True))
    first, second = (np.asarray(masks(np.ones((3, 4, 20), "float32"))) for _ in range(2))
    assert set(np.unique(first)) == {0, 2}
    assert (first == first[:, :1]).all()
    assert (first != second).any()


def test_both_directions_start_from_the_given_weights():
    x, model = np.ones((2, 3, 4), "float32"), layers.Bidirectional(layers.GRU(2))
    expected = model(x)
    twin = layers.Bidirectional(layers.GRU(2), "concat", model.get_weights())
    np.testing.assert_array_equal(twin(x), expected)
    assert "weights" not in twin.get_config()


def test_a_stack_keeps_one_state_of_a_plain_cell_in_no_list():
    class Summing(layers.Layer):
        state_size = 4

        def call(self, inputs, states):
            return inputs + states[0], [inputs + states[0]]

    _, plain, gated = layers.RNN([Summing(), layers.GRUCell(2)], return_state=True)(np.ones((2, 3, 4)))
    np.testing.assert_array_equal(plain, np.full((2, 4), 3.0, "float32"), strict=True)
    assert [state.shape for state in gated] == [(2, 2)]


def test_time_distributed_refuses_a_mask_of_other_steps():
    with pytest.raises(ValueError, match=r"starts with \(2, 3\), not \(2, 4\)"):
        layers.TimeDistributed(layers.Dense(1))(np.ones((2, 3, 4)), mask=np.ones((2, 4), bool))
