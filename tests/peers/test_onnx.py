"""Exported models, as ONNX Runtime runs them."""

import numpy as np
import onnx
import onnxruntime
import pytest

import mila
from mila import InputSpec, layers, ops, tree
from mila.applications import GPT2, Llama
from tests.models.zoo import ZOO, randomized
from tests.ops.table import all_cases

RNG = np.random.default_rng(0)


@pytest.fixture
def exported(tmp_path):
    def exported(model, **options):
        model.export(tmp_path / "model.onnx", format="onnx", **options)
        onnx.checker.check_model(tmp_path / "model.onnx", full_check=True)
        return onnxruntime.InferenceSession(tmp_path / "model.onnx", providers=["CPUExecutionProvider"])

    return exported


def assert_agrees(session, model, x, tolerance=1e-4, relative=0.0):
    feed = {port.name: leaf for port, leaf in zip(session.get_inputs(), tree.flatten(x), strict=True)}
    for found, expected in zip(session.run(None, feed), tree.flatten(model.predict_on_batch(x)), strict=True):
        assert found.shape == expected.shape
        np.testing.assert_allclose(found, expected.astype(found.dtype), atol=tolerance, rtol=relative)


def floats(*shape):
    return RNG.standard_normal(shape, "float32")


def ids(*shape):
    return RNG.integers(0, 3, shape, "int32")


def stack(shape, *others, dtype="float32"):
    return mila.Sequential([mila.Input(shape, dtype=dtype), *others])


def convnet():
    return stack(
        (13, 12, 3),
        layers.Rescaling(0.5),
        layers.Conv2D(8, 3, strides=2, padding="same", activation="relu"),
        layers.BatchNormalization(),
        layers.SeparableConv2D(8, 2, padding="same", depth_multiplier=2),
        layers.MaxPooling2D(3, 2, "same"),
        layers.Conv2DTranspose(4, 3, 2, "same"),
        layers.AveragePooling2D(2, 1, "same"),
        layers.Flatten(),
        layers.Dense(5, "softmax"),
    )


def fully_convolutional():
    widen = [layers.UpSampling2D(), layers.Conv2DTranspose(2, 2, 3), layers.Cropping2D(1), layers.ZeroPadding2D(2)]
    return stack((None, None, 2), layers.Conv2D(4, 3, padding="same"), *widen, layers.GlobalAveragePooling2D())


def masked_recurrence():
    x = mila.Input((None,), dtype="int32")
    sequence, *states = layers.LSTM(5, return_sequences=True, return_state=True)(
        layers.Embedding(3, 4, mask_zero=True)(x)
    )
    both = layers.Bidirectional(layers.GRU(5, return_sequences=True))(sequence, initial_state=states)
    return mila.Model(x, [sequence, both, *states])


def plain_gpt():
    ids = mila.Input((None,), dtype="int32")
    x = layers.TokenAndPositionEmbedding(3, 16, 8)(ids)
    y = layers.LayerNormalization()(x)
    x = x + layers.MultiHeadAttention(2, 4, dropout=0.1)(y, y, use_causal_mask=True)
    return mila.Model(ids, layers.Dense(3)(x + layers.Dense(8)(layers.Dense(32, "gelu")(x))))


def two_inputs(merge):
    a, b = mila.Input((None, 4)), mila.Input((None, 4))
    return mila.Model([a, b], merge(a, b))


MODELS = {
    "mlp": (lambda: stack((7,), layers.Dense(9, "relu"), layers.Dense(3, "sigmoid")), lambda n, t: floats(n, 7)),
    "convnet": (convnet, lambda n, t: floats(n, 13, 12, 3)),
    "any_image_size": (fully_convolutional, lambda n, t: floats(n, t, t + 3, 2)),
    "lstm": (lambda: stack((None, 3), layers.LSTM(6), layers.Dense(2)), lambda n, t: floats(n, t, 3)),
    "unrolled": (lambda: stack((4, 3), layers.SimpleRNN(6)), lambda n, t: floats(n, 4, 3)),
    "masked_recurrence": (masked_recurrence, ids),
    "plain_gpt": (plain_gpt, ids),
    "gpt2": (lambda: GPT2(3, 16, 8, 2, 2), ids),
    "llama": (lambda: Llama(3, 512, 8, 2, 2, num_key_value_heads=1), ids),
    "equal_lengths": (lambda: two_inputs(lambda a, b: a * b), lambda n, t: [floats(n, t, 4), floats(n, t, 4)]),
    "two_lengths": (
        lambda: two_inputs(layers.MultiHeadAttention(2, 2)),
        lambda n, t: [floats(n, t, 4), floats(n, t + 2, 4)],
    ),
}


@pytest.mark.parametrize("name", MODELS)
def test_models_agree_at_any_size(name, exported, device):
    make, batch = MODELS[name]
    model = make()
    model.set_weights([w + RNG.normal(0, 0.2, w.shape) for w in model.get_weights()])
    session = exported(model)
    for size, length in (1, 1), (3, 16), (40, 2):
        assert_agrees(session, model, batch(size, length))


@pytest.mark.parametrize("make", ZOO, ids=lambda make: make.__name__)
def test_every_kind_of_graph(make, exported):
    model, x = make(mila)
    assert_agrees(exported(randomized(model)), model, x)


class Applying(mila.Model):
    def __init__(self, function):
        super().__init__()
        self.function, self.built, self._convert_input_args = function, True, False

    def call(self, inputs):
        return self.function(inputs)


@pytest.mark.parametrize("case", [case for case in all_cases() if any(c.varied for c in case.calls)], ids=str)
def test_every_op(case, exported):
    for call in (call for call in case.calls if call.varied and all(x.size for x in call.inputs)):
        model = Applying(lambda inputs, call=call: call.apply(case.op, inputs))
        session = exported(model, input_signature=[[InputSpec(x.dtype, x.shape) for x in call.inputs]])
        assert_agrees(session, model, call.inputs, relative=case.tolerance)


def test_inputs_and_outputs_keep_their_names(exported):
    x = mila.Input((None, 4), name="größe")
    session = exported(mila.Model(x, {"same": x, "größe": ops.concatenate([x, x], 1)}), opset_version=21)
    assert [(port.name, port.shape) for port in session.get_inputs()] == [("größe", ["batch", "axis_1", 4])]
    assert [(port.name, port.shape[::2]) for port in session.get_outputs()] == [
        ("größe_1", ["batch", 4]),
        ("same", ["batch", 4]),
    ]


def test_a_subclass_is_exported_for_what_it_was_called_on(exported):
    class Centred(mila.Model):
        def call(self, x):
            return x - ops.mean(x, 0) + ops.arange(len(x), dtype="float32")[:, None]

    model = Centred()
    model(floats(2, 3))
    assert_agrees(exported(model), model, floats(5, 3))
    assert_agrees(exported(model, input_signature=[np.zeros((1, 6))]), model, floats(5, 6))


@pytest.mark.parametrize("policy", ["mixed_float16", "bfloat16"])
def test_16_bit_models_become_float32(policy, exported):
    mila.config.set_dtype_policy(policy)
    model = stack((5, 3), layers.GRU(4), layers.LayerNormalization(), layers.Dense(2))
    session = exported(model)
    assert session.get_outputs()[0].type == "tensor(float)"
    assert_agrees(session, model, floats(3, 5, 3), tolerance=0.1)


def noisy():
    return stack((3,), layers.Lambda(lambda x: x + mila.random.normal(x.shape), name="noise"))


def stateful():
    return mila.Sequential([mila.Input((3, 2), batch_size=4), layers.LSTM(2, stateful=True)])


@pytest.mark.parametrize(
    ("make", "options", "message"),
    [
        (noisy, {}, "Lambda 'noise'.*op `(scramble|uniform)`"),
        (stateful, {}, "has no state"),
        (lambda: stack((None, 2), layers.SimpleRNN(2, name="loop")), {}, "depends on the size.*input_signature"),
        (lambda: stack((None, 2), layers.Conv1D(2, 3, 2, "same", name="halve")), {}, "Conv1D 'halve' for every size"),
        (lambda: mila.Sequential([layers.Dense(2)]), {}, "no weights to export"),
        (noisy, {"format": "tf_saved_model"}, "only ONNX"),
        (noisy, {"opset_version": 11}, "opset_version"),
        (noisy, {"input_signature": [InputSpec(ndim=2)]}, "the shape of each input"),
    ],
)
def test_refusals_name_the_cause_and_write_nothing(make, options, message, tmp_path):
    with pytest.raises((ValueError, NotImplementedError), match=message):
        make().export(tmp_path / "model.onnx", **options)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("layer", [lambda: layers.Conv1D(4, 3, 3, "same"), lambda: layers.Lambda(lambda x: x[:, :128])])
def test_short_stand_ins_do_not_hide_a_dependence_on_the_length(layer, tmp_path):
    with pytest.raises(NotImplementedError, match="depends on the size"):
        stack((None, 2), layer()).export(tmp_path / "model.onnx")


def test_filled_tensors_of_any_size_and_value_follow_the_free_axes(exported):
    def attend(x):
        hidden = ops.triu(ops.full((x.shape[1], x.shape[1]), -np.inf), 1)
        return ops.softmax(x @ x.swapaxes(1, 2) + hidden) @ (x + ops.ones_like(x))

    model = stack((None, 16), layers.Lambda(attend))
    assert_agrees(exported(model), model, floats(2, 7, 16))
