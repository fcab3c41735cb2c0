"""Exported models, as ONNX Runtime runs them."""

import numpy as np
import onnx
import onnxruntime
import pytest

import mila
from mila import InputSpec, layers, ops, tree
from mila.applications import GPT2, Llama
from mila.compiler.function import trace
from mila.graph.host_ops import HostOp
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


def channels_first():
    first = {"data_format": "channels_first"}
    return stack(
        (None, 2, None, None),
        layers.ConvLSTM2D(3, 2, padding="same", **first),
        layers.Conv2D(8, 3, 2, "same", activation="relu", **first),
        layers.BatchNormalization(1),
        layers.Lambda(lambda x: ops.depth_to_space(x, 2, **first)),
        layers.AdaptiveAveragePooling2D((3, 2), **first),
        layers.AdaptiveMaxPooling2D(2, **first),
        layers.Flatten(**first),
    )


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


def packed_attention():
    x, segments = mila.Input((None, 4)), mila.Input((None,), dtype="int32")
    return mila.Model([x, segments], layers.MultiHeadAttention(2, 2)(x, x, use_causal_mask=True, segments=segments))


def two_inputs(merge):
    a, b = mila.Input((None, 4)), mila.Input((None, 4))
    return mila.Model([a, b], merge(a, b))


MODELS = {
    "mlp": (lambda: stack((7,), layers.Dense(9, "relu"), layers.Dense(3, "sigmoid")), lambda n, t: floats(n, 7)),
    "convnet": (convnet, lambda n, t: floats(n, 13, 12, 3)),
    "any_image_size": (fully_convolutional, lambda n, t: floats(n, t, t + 3, 2)),
    "channels_first": (channels_first, lambda n, t: floats(n, t, 2, t + 2, 7)),
    "lstm": (lambda: stack((None, 3), layers.LSTM(6), layers.Dense(2)), lambda n, t: floats(n, t, 3)),
    "fixed_length": (lambda: stack((4, 3), layers.SimpleRNN(6)), lambda n, t: floats(n, 4, 3)),
    "masked_recurrence": (masked_recurrence, ids),
    "plain_gpt": (plain_gpt, ids),
    "gpt2": (lambda: GPT2(3, 16, 8, 2, 2), ids),
    "llama": (lambda: Llama(3, 512, 8, 2, 2, num_key_value_heads=1), ids),
    "equal_lengths": (lambda: two_inputs(lambda a, b: a * b), lambda n, t: [floats(n, t, 4), floats(n, t, 4)]),
    "segments": (packed_attention, lambda n, t: [floats(n, t, 4), ids(n, t)]),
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


@pytest.mark.parametrize(
    ("make", "channels", "shortest"),
    [
        (lambda: layers.MelSpectrogram(512, 160, 400, num_mel_bins=20, top_db=30), (), 30),
        (lambda: layers.STFTSpectrogram("psd"), (2,), 256),
        (lambda: layers.STFTSpectrogram("stft", 20, 7, padding="same"), (1,), 1),
        (lambda: layers.Lambda(lambda x: ops.istft(ops.stft(x, 34, 8, 34), 34, 8, 34)), (), 8),
    ],
    ids=["mel", "valid", "same", "there and back"],
)
def test_clips_of_any_length(make, channels, shortest, exported):
    model = stack((None, *channels), make())
    session = exported(model)
    for size, samples in (1, shortest), (3, 1001), (2, 4096):
        assert_agrees(session, model, floats(size, samples, *channels))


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


def test_a_random_op_is_refused(exported):
    model = Applying(lambda x: ops.image.elastic_transform(x, seed=1))
    with pytest.raises(NotImplementedError, match="Random numbers"):
        exported(model, input_signature=[InputSpec("float32", (5, 7, 2))])


def runs_on_the_host(model, inputs):
    graph, _ = trace(model, ([ops.array(x).spec for x in inputs],), {})
    return any(isinstance(node.op, HostOp) for node in graph.nodes)


EXPORTABLE = [case for case in all_cases() if case.op is not ops.image.elastic_transform]


@pytest.mark.parametrize("case", [case for case in EXPORTABLE if any(c.varied for c in case.calls)], ids=str)
def test_every_op(case, exported):
    for call in (call for call in case.calls if call.varied and all(x.size for x in call.inputs)):
        model = Applying(lambda inputs, call=call: call.apply(case.op, inputs))
        signature = [[InputSpec(x.dtype, x.shape) for x in call.inputs]]
        if runs_on_the_host(model, call.inputs):
            with pytest.raises(NotImplementedError, match="NumPy computes its op"):
                exported(model, input_signature=signature)
        else:
            assert_agrees(exported(model, input_signature=signature), model, call.inputs, relative=case.tolerance)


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
        (lambda: stack((None, 2), layers.Lambda(lambda x: sum(x[0]))), {}, "depends on the size.*input_signature"),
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


def test_a_remote_name_is_not_taken_for_a_local_one(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ValueError, match="is remote"):
        stack((2,), layers.Dense(1)).export("s3://bucket/model.onnx")


FOLLOWING_THE_LENGTH = {
    "head": lambda x: ops.mean(x[:, :512], 1),
    "short_head": lambda x: ops.mean(x[:, :3], 1),
    "tail": lambda x: ops.mean(x[:, -256:], 1),
    "middle": lambda x: x[:, 300:310],
    "backwards": lambda x: x[:, 400:5:-2],
    "reversed": lambda x: x[:, ::-1] * 2,
    "half": lambda x: x[:, : x.shape[1] // 2],
    "plain_bound": lambda x: x[:, : min(int(x.shape[1]), 512)],
    "rolled": lambda x: ops.roll(x, 300, 1),
    "sorted": lambda x: ops.sort(x, 1),
    "padded": lambda x: ops.pad(x, ((0, 0), (0, max(512 - x.shape[1], 0)), (0, 0))),
    "strided": lambda x: ops.conv(x, np.ones((5, 2, 3)), 3, "same"),
    "max_pool": lambda x: ops.max_pool(x - 9, 3, 512, "same"),
    "average_pool": lambda x: ops.average_pool(x, 3, 2, "same"),
}


@pytest.mark.parametrize("name", FOLLOWING_THE_LENGTH)
def test_slices_and_strides_are_right_at_every_length(name, exported):
    model = stack((None, 2), layers.Lambda(FOLLOWING_THE_LENGTH[name]))
    session = exported(model)
    for length in (1, 2, 7, 305, 1500):
        assert_agrees(session, model, floats(2, length, 2))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x * 2 if x.shape[1] > 1_000_000 else x,
        lambda x: x * 2 if x.shape[1] == 1 else x,
        lambda x: x * (2 if x.shape[1] == 300 else 3),
        lambda x: x * 2 if len(x) > 1000 else x,
        lambda x: x - ops.mean(x, 0) if len(x) > 1 else x,
        lambda x: x * (2 if len(x) == 300 else 3),
        lambda x: x / x.shape[1] ** 0.5,
        lambda x: ops.mean(x[:, :2], 1),
        lambda x: x * np.minimum(np.arange(x.shape[1]), 600)[:, None],
    ],
)
def test_work_that_changes_with_the_size_is_refused(function, tmp_path):
    with pytest.raises(NotImplementedError, match=r"Lambda 'odd' for every size.*depends on the size"):
        stack((None, 2), layers.Lambda(function, name="odd")).export(tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())
    assert "len" not in globals()


def test_len_is_followed_like_a_shape(exported):
    model = stack((2,), layers.Lambda(lambda x: x / max(len(x) - 1, 1) + len("abc")))
    session = exported(model)
    assert "len" not in globals()
    for rows in (1, 2, 305):
        assert_agrees(session, model, floats(rows, 2))


def test_a_u_net_takes_any_size_that_it_can_halve(exported):
    image = x = mila.Input((None, None, 1))
    skips = []
    for _ in range(4):
        skips.append(layers.GroupNormalization(1)(layers.Conv2D(2, 3, padding="same")(x)))
        x = layers.MaxPooling2D()(skips[-1])
    for skip in reversed(skips):
        x = layers.Concatenate()([skip, layers.UpSampling2D()(x)])
    model = mila.Model(image, x)
    assert_agrees(exported(model), model, floats(2, 16, 48, 1))


def test_inputs_share_their_rows_only_where_they_must(exported):
    inputs = [mila.Input((2,)) for _ in range(4)]
    model = mila.Model(inputs, layers.Lambda(lambda x: x[0] + x[1] - ops.mean(x[2] * x[3], 0))(inputs))
    session = exported(model)
    assert [port.shape[0] for port in session.get_inputs()] == ["batch"] * 2 + ["batch_of_input_2"] * 2
    assert_agrees(session, model, [floats(rows, 2) for rows in (3, 3, 5, 5)])
    with pytest.raises(Exception, match="requires one size for batch_of_input_2"):
        assert_agrees(session, model, [floats(rows, 2) for rows in (3, 3, 1, 5)])


@pytest.mark.parametrize(
    ("dtype", "bad"), [("int32", -1), ("int32", 5), ("int64", 2**32 + 1), ("float32", 1.5), ("float32", np.nan)]
)
def test_a_bad_id_fails_as_it_does_in_the_model(dtype, bad, exported):
    model = stack((1,), layers.Embedding(5, 2), dtype=dtype)
    session = exported(model)
    assert_agrees(session, model, np.array([[4]], dtype))
    with pytest.raises(Exception, match="out of data bounds"):
        session.run(None, {session.get_inputs()[0].name: np.array([[bad]], dtype)})


def test_negative_indices_still_count_from_the_end(exported):
    model = stack((2,), layers.Lambda(lambda i: ops.take(np.arange(5.0), i)), dtype="int32")
    assert_agrees(exported(model), model, np.array([[-1, -5]], "int32"))


def test_filled_tensors_of_any_size_and_value_follow_the_free_axes(exported):
    def attend(x):
        hidden = ops.triu(ops.full((x.shape[1], x.shape[1]), -np.inf), 1)
        return ops.softmax(x @ x.swapaxes(1, 2) + hidden) @ (x + ops.ones_like(x))

    model = stack((None, 16), layers.Lambda(attend))
    assert_agrees(exported(model), model, floats(2, 7, 16))


@pytest.mark.parametrize(
    "function",
    [
        lambda x, n: [ops.cumprod(x, 1), ops.quantile(x, [0.2, 0.9], -1), ops.searchsorted(x[0, :, 0] * 0, x)],
        lambda x, n: [n & 7, n | 9, ~n, n << 29, n >> 2, n.astype("int8") >> 1, n.astype("uint8") << 3, ops.gcd(n, 12)],
    ],
)
def test_numpys_ops_follow_free_axes(function, exported):
    model = Applying(lambda x: function(x, ops.cast(x * 40, "int32")))
    session = exported(model, input_signature=[InputSpec("float32", (None, None, 4))])
    for x in floats(2, 5, 4), floats(3, 1, 4):
        assert_agrees(session, model, x)
