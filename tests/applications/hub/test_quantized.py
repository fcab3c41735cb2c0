import weakref

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import mila
from mila.applications import Llama, from_pretrained
from mila.layers.lora.adapter import Adapter
from mila.layers.quantization.coder import Coder
from mila.quantizers import Int4QuantizationConfig
from tests.applications.tiny import IDS, encoder, logits, tiny
from tests.models.quantized import matrices


def modes(model):
    return {layer.name: layer.quantization_mode for layer in matrices(model)}


@pytest.mark.parametrize(
    ("kind", "config", "dtype"),
    [
        ("gpt2", "int4", "float32"),
        ("llama", "int8", "bfloat16"),
        ("llama 3", Int4QuantizationConfig(block_size=8), "mixed_bfloat16"),
    ],
)
def test_loading_quantized_is_loading_and_then_quantizing(kind, config, dtype, device, tmp_path):
    tiny(kind).save_pretrained(tmp_path)
    model, later = from_pretrained(tmp_path, quantize=config, dtype=dtype), from_pretrained(tmp_path, dtype=dtype)
    later.quantize(config=config)
    for ours, theirs in zip(model.get_weights(), later.get_weights(), strict=True):
        assert_array_equal(ours, theirs)
    for suffix in (".keras", ".h5"):
        model.save(tmp_path / f"model{suffix}")
        assert_array_equal(logits(mila.saving.load_model(tmp_path / f"model{suffix}")), logits(model))


def test_one_matrix_at_a_time_is_in_floats(tmp_path, monkeypatch):
    tiny("llama 3").save_pretrained(tmp_path)
    install, buffers, counts = Coder.install, [], []

    def counting(coder, integers):
        base = Adapter(coder.layer).base
        buffers.append(weakref.ref(base.buffer_on(base.context)))
        counts.append(sum(buffer() is not None for buffer in buffers))
        install(coder, integers)

    monkeypatch.setattr(Coder, "install", counting)
    model = from_pretrained(tmp_path, quantize="int4", dtype="mixed_bfloat16")
    assert counts == [1] * len(matrices(model))


def test_a_layer_that_a_subclass_adds_is_drawn_before_it_is_quantized(tmp_path):
    class Wider(Llama):
        def build(self, input_shape):
            super().build(input_shape)
            self.extra = self._parts.dense("extra", 64)

    tiny("llama").save_pretrained(tmp_path)
    extra = Wider.from_pretrained(tmp_path, quantize="int8").extra
    assert Adapter(extra).merged().std() == pytest.approx(0.02, rel=0.2)


def test_the_last_sixteenth_of_the_blocks_gets_8_bits():
    for count, expected in [(15, ["int4"] * 15), (33, ["int4"] * 31 + ["int8"] * 2)]:
        model = Llama(9, 8, 8, count, 2)
        model.quantize("int4")
        assert [block.down.quantization_mode for block in model.blocks] == expected


@pytest.mark.parametrize("is_tied", [True, False])
def test_the_logits_scales_spare_the_features_with_the_highest_gains(is_tied):
    mila.utils.set_random_seed(0)
    models = [Llama(500, 8, 64, 1, 2, tie_embeddings=is_tied) for _ in range(2)]
    models[0].final_norm.scale.assign(np.where(np.isin(np.arange(64), [3, 40]), 15, 1))
    models[1].set_weights(models[0].get_weights())
    layers = [model.head or model.token_embedding for model in models]
    exact = Adapter(layers[0]).merged()
    models[0].quantize("int8")
    layers[1].quantize("int8")
    errors = [Adapter(layer).merged() - exact for layer in layers]
    fitted, plain = (error.T if is_tied else error for error in errors)
    assert fitted[[3, 40]].std() < 0.4 * plain[[3, 40]].std()
    assert fitted.std() < 1.3 * plain.std()


def test_logits_get_8_bits_and_small_tables_and_new_heads_none(tmp_path):
    tied, untied = tiny("gpt2"), tiny("llama 3")
    for model in (tied, untied):
        model.quantize("int4")
    assert modes(tied).items() >= {"token_embedding": "int8", "position_embedding": None, "up": "int4"}.items()
    assert modes(untied).items() >= {"token_embedding": "int4", "head": "int8"}.items()
    encoder().save_pretrained(tmp_path)
    model = from_pretrained(tmp_path, num_labels=2, quantize="int4")
    assert modes(model).items() >= {"token_embedding": "int4", "type_embedding": None, "logits": None}.items()
    model.enable_lora(2)
    model.compile("adam", mila.losses.SparseCategoricalCrossentropy(from_logits=True))
    before = model.head.logits.kernel.numpy()
    model.fit(IDS[:, :9] % 30, np.array([0, 1]), verbose=0)
    assert not np.array_equal(model.head.logits.kernel.numpy(), before)


def test_it_generates_from_the_codes_and_is_published_as_floats(device, without_tf32, tmp_path):
    model, prompt = tiny("llama"), IDS[0, :5].tolist()
    model.generate(prompt, 2)
    floats = weakref.ref(model.blocks[0].up.kernel.buffer_on(model.weights[0].context))
    model.quantize("int4")
    assert floats() is None
    model.enable_lora(2)
    for weight in model.trainable_weights:
        weight.assign(np.full(weight.shape, 0.1))
    model.save_pretrained(tmp_path)
    published = from_pretrained(tmp_path)
    assert_allclose(logits(published), logits(model), atol=2e-3)
    assert published.generate(prompt, 8, temperature=0) == model.generate(prompt, 8, temperature=0)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"quantize": "nf4"}, "'int8' or 'int4'"), ({"dtype": "int8_from_float32"}, "quantize='int8'")],
)
def test_bad_arguments_are_refused_before_anything_is_read(options, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        from_pretrained(tmp_path / "missing", **options)
