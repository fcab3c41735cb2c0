"""Layers compute through their bindings."""

import copy
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import mila
from mila import layers, ops
from mila.layers.bindings import Bindings

X = np.random.default_rng(0).normal(size=(8, 4)).astype("float32")
Y = np.random.default_rng(1).normal(size=(8, 3)).astype("float32")

LAYERS = {
    "Dense": (lambda: layers.Dense(3, "gelu"), (4,), ["linear"]),
    "EinsumDense": (lambda: layers.EinsumDense("ab,bcd->acd", (2, 3), bias_axes="cd"), (4,), ["linear"]),
    "LayerNormalization": (layers.LayerNormalization, (4,), ["layer_norm"]),
    "BatchNormalization": (layers.BatchNormalization, (4,), ["batch_norm"]),
    "Embedding": (lambda: layers.Embedding(9, 2), (4,), ["gather"]),
    "TokenAndPositionEmbedding": (lambda: layers.TokenAndPositionEmbedding(9, 4, 2), (4,), ["encoder"]),
    "Conv2D": (lambda: layers.Conv2D(8, 3, activation="relu"), (6, 6, 8), ["convolution"]),
    "DepthwiseConv2D": (lambda: layers.DepthwiseConv2D(3), (6, 6, 8), ["convolution"]),
    "SeparableConv1D": (lambda: layers.SeparableConv1D(8, 3), (6, 8), ["convolution"] * 2),
    "Conv2DTranspose": (lambda: layers.Conv2DTranspose(8, 3), (6, 6, 8), ["convolution_transpose"]),
    "MaxPooling2D": (layers.MaxPooling2D, (6, 6, 8), ["pool"]),
    "SimpleRNN": (lambda: layers.SimpleRNN(3), (5, 4), ["linear"] * 2),
    "LSTM": (lambda: layers.LSTM(3), (5, 4), ["linear", "lstm"]),
    "GRU": (lambda: layers.GRU(3), (5, 4), ["linear", "gru"]),
    "CausalSelfAttention": (
        lambda: layers.CausalSelfAttention(2, 4),
        (5, 4),
        ["multi_head_attention", *["linear"] * 2],
    ),
}


def spy_on(binding, ran):
    class Spy(binding.operation_class):
        def forward(self, *buffers):
            ran.append((self.type, "forward"))
            super().forward(*buffers)

        def backward(self, *buffers):
            ran.append((self.type, "backward"))
            super().backward(*buffers)

    binding.operation_class = Spy
    return Spy


def stack(activation=None):
    mila.utils.set_random_seed(0)
    model = mila.Sequential([mila.Input((4,)), layers.Dense(5, activation), layers.Dense(3)])
    model.compile("adamw", "mse")
    return model


RUNS = {
    "fit": lambda model: model.fit(X, Y, batch_size=8, shuffle=False, verbose=0).history["loss"],
    "predict": lambda model: model.predict(X, verbose=0),
    "eager": lambda model: model(X).numpy(),
}


@pytest.mark.parametrize("activation", [None, "relu", "gelu"])
@pytest.mark.parametrize("how", RUNS)
def test_the_class_in_a_binding_is_what_runs(how, activation, device):
    model, plain, ran = stack(activation), stack(activation), []
    for each in (model, plain):
        RUNS[how](each)
    spy = spy_on(model.layers[0]._linear, ran)
    assert_allclose(RUNS[how](model), RUNS[how](plain), rtol=1e-5, atol=1e-6)
    assert ran == [("linear", "forward"), ("linear", "backward")][: 2 if how == "fit" else 1]
    assert [type(operation) is spy for operation in model.operations] == [True, False]


@pytest.mark.parametrize("how", RUNS)
def test_the_results_are_those_of_that_class(how, device):
    class Silent(stack().layers[1]._linear.operation_class):
        def forward(self, out, x):
            self.context.clear(out)

    model = stack()
    model.layers[1]._linear.operation_class = Silent
    assert_allclose(RUNS[how](model), np.mean(Y**2) if how == "fit" else 0, rtol=1e-6)


@pytest.mark.parametrize("name", LAYERS)
def test_every_listed_operation_is_trained_through_its_binding(name, device):
    make, shape, types = LAYERS[name]
    layer, ran = make(), []
    model = mila.Sequential([mila.Input(shape), layer, layers.Flatten(), layers.Dense(3)])
    for inner in layer._flatten_layers():
        for binding in Bindings.of(inner).made.values():
            spy_on(binding, ran)
    model.compile("sgd", "mse")
    model.fit(np.ones((8, *shape), "float32"), Y, verbose=0)
    assert {type_ for type_, _ in ran} == set(types)


def test_a_projection_with_a_class_of_its_own_is_not_packed_with_the_others(device):
    layer, x, ran = layers.MultiHeadAttention(2, 4), ops.convert_to_tensor(X.reshape(2, 4, 4)), []
    expected = layer(x, x).numpy()
    spy_on(layer.key_dense._linear, ran)
    assert_allclose(mila.jit(lambda x: layer(x, x))(x).numpy(), expected, rtol=1e-5, atol=1e-6)
    assert ran == [("linear", "forward")]


@pytest.mark.parametrize("policy", ["float32", "mixed_bfloat16", "float16"])
@pytest.mark.parametrize("name", LAYERS)
def test_operations_last_and_lie_over_the_weights(name, policy, device):
    mila.config.set_dtype_policy(policy)
    make, shape, types = LAYERS[name]
    layer = make()
    assert layer.operations == []
    layer.build((None, *shape))
    operations = layer.operations
    assert [(x.type, x.device, x.built) for x in operations] == [(type_, device, True) for type_ in types]
    assert {operation.dtype for operation in operations} == {layer.compute_dtype}
    layer(np.ones((2, *shape), "float32"), training=True)
    assert all(a is b for a, b in zip(layer.operations, operations, strict=True))

    context = operations[0].context
    bound = {buffer.address for operation in operations for buffer in operation.parameters if buffer}
    stored = [weight if weight.narrow is None else weight.narrow for weight in layer.trainable_weights]
    unbound = {weight.name for weight in stored if weight.buffer_on(context).address not in bound}
    others = {"Embedding": {"embeddings"}, "GRU": {"bias"}, "Conv2DTranspose": {"bias"}}
    widened = {"LayerNormalization": {"gamma", "beta"}} if policy == "float16" else {}
    assert unbound == (others | widened).get(name, set())


def test_a_listed_operation_computes_with_the_weights_as_training_left_them(device):
    layer, model = layers.Dense(3), mila.Sequential()
    expected = layer(X).numpy()
    (linear,) = layer.operations
    model.add(layer)
    model.compile("sgd", "mse")
    model.fit(X, Y, verbose=0)
    out = linear.context.from_numpy(expected)
    linear.forward(out, linear.context.from_numpy(X))
    assert_array_equal(linear.context.download(out), layer(X).numpy())
    assert not np.allclose(linear.context.download(out), expected)


def test_a_quantized_layer_has_the_operation_of_its_codes(device):
    layer, ran = layers.Dense(3), []
    layer(X)
    assert [operation.type for operation in layer.operations] == ["linear"]
    layer.quantize("int4")
    spy_on(layer._scaled_linear, ran)
    expected = layer(X).numpy()
    assert ran == [("scaled_linear", "forward")]
    (linear,) = layer.operations
    out = linear.context.from_numpy(0 * expected)
    linear.forward(out, linear.context.from_numpy(X))
    assert_array_equal(linear.context.download(out), expected)


def test_a_replaced_weight_is_followed(device):
    model = stack()
    model.predict(X, verbose=0)
    last = model.layers[1]
    (linear,) = last.operations
    last.kernel, last.bias = mila.Variable(np.zeros((5, 3), "float32")), mila.Variable(np.ones(3, "float32"))
    assert_array_equal(model.predict(X, verbose=0), np.ones((8, 3)))
    assert last.operations == [linear]
    assert linear.parameters[1].address == last.bias.buffer_on(linear.context).address


def test_a_subclass_with_a_build_of_its_own_inherits_call(device):
    class Summing(layers.Dense):
        def build(self, input_shape):
            self.kernel, self.bias = self.add_weight((input_shape[-1], self.units), "ones"), None

    assert_allclose(Summing(1)(X).numpy(), X.sum(1, keepdims=True), rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("twin_of", [copy.copy, copy.deepcopy, lambda layer: pickle.loads(pickle.dumps(layer))])
def test_a_copy_is_bound_anew(twin_of, device):
    layer, ran = layers.Dense(3), []
    expected = layer(X).numpy()
    spy_on(layer._linear, ran)
    twin = twin_of(layer)
    twin.bias = mila.Variable(np.ones(3, "float32"))
    assert_allclose(twin(X).numpy(), expected + 1, rtol=1e-6, atol=1e-6)
    assert not ran
    assert twin.operations[0] is not layer.operations[0]


def test_a_layer_is_bound_to_the_device_that_the_policy_picks_when_it_is_built(device):
    with mila.device("cpu"):
        layer = layers.Dense(3)
    layer.build((None, 4))
    with mila.device("cpu"):
        assert [operation.device for operation in layer.operations] == [device]
        assert layer(X).context.device == device
