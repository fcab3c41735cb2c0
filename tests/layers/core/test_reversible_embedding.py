import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import mila
from mila import layers

IDS = np.array([[3, 1, 0], [8, 0, 0]])


def language_model(**settings):
    layer, ids = layers.ReversibleEmbedding(9, 5, name="table", **settings), mila.Input((3,), dtype="int32")
    return mila.Model(ids, layer(layer(ids), reverse=True)), layer


@pytest.mark.parametrize("tied", [True, False])
@pytest.mark.parametrize(("wanted", "dtype"), [(None, "bfloat16"), ("float32", "float32"), ("float16", "float16")])
def test_logits_have_the_reverse_dtype(tied, wanted, dtype, device):
    model, layer = language_model(tie_weights=tied, reverse_dtype=wanted, dtype="mixed_bfloat16")
    assert model.output.dtype == model(IDS).dtype == dtype
    head = layer.embeddings.numpy().T if tied else layer.reverse_embeddings.numpy()
    logits = layer(np.eye(5, dtype="float32"), reverse=True)
    assert_array_equal(logits, mila.ops.cast(head, dtype))


def test_padding_is_masked_in_vectors_and_logits(device):
    model, layer = language_model(mask_zero=True)
    assert_array_equal(layer(IDS)._keras_mask, IDS != 0)
    assert_array_equal(model(IDS)._keras_mask, IDS != 0)
    assert layer(np.zeros((2, 5)), reverse=True)._keras_mask is None


@pytest.mark.parametrize("tied", [True, False])
@pytest.mark.parametrize("mode", [None, "int8", "int4"])
def test_an_adapter_trains_is_saved_and_merges(tied, mode, device, tmp_path):
    model, layer = language_model(tie_weights=tied)
    if mode:
        model.quantize(mode)
    layer.enable_lora(2)
    before = np.asarray(model(IDS))
    model.compile(mila.optimizers.Adam(0.05), mila.losses.SparseCategoricalCrossentropy(from_logits=True))
    model.fit(IDS, IDS, epochs=3, verbose=0)
    trained = np.asarray(model(IDS))
    assert not np.allclose(trained, before, atol=1e-3)
    model.save(tmp_path / "model.keras")
    assert_allclose(mila.models.load_model(tmp_path / "model.keras")(IDS), trained, atol=1e-6)
    layer.merge_lora()
    assert_allclose(model(IDS), trained, atol=0.03 * np.abs(trained).max())
