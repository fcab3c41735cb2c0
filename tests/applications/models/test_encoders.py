import copy
import pickle
from collections import UserDict

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import mila
from mila.applications import from_pretrained
from tests.applications.tiny import encoder

TEXTS = ["a b c d e f", "g", "h i j"]
LOSS = mila.losses.SparseCategoricalCrossentropy(from_logits=True)


@pytest.mark.parametrize("family", ["bert", "roberta", "distilbert"])
@pytest.mark.usefixtures("without_tf32")
def test_padding_changes_no_result(family, device):
    model = encoder(family, task="classification", labels=["a", "b", "c"])
    alone = [model.predict_on_batch(model.preprocess(text))[0] for text in TEXTS]
    assert_allclose(model.predict_on_batch(model.preprocess(TEXTS)), alone, atol=1e-5)
    wide = model.preprocess(TEXTS, 15, padding="max_length")
    assert wide["input_ids"].shape == (3, 15)
    assert_allclose(model.predict_on_batch(wide), alone, atol=1e-5)
    assert_allclose(model.predict_on_batch(wide["input_ids"]), alone, atol=1e-5)
    buckets = mila.utils.bucket_by_length(model.preprocess(TEXTS, padding=False), batch_size=2)
    assert_allclose(model.predict(buckets, verbose=0), alone, atol=1e-5)


@pytest.mark.usefixtures("without_tf32")
def test_a_classifier_is_its_head_on_its_backbone(device):
    model = encoder(task="classification", labels=["a", "b", "c"])
    ids = model.preprocess(TEXTS[0])["input_ids"]
    assert_allclose(model.predict_on_batch(ids), model.head(model.backbone(ids)), atol=1e-5)
    model.head = mila.layers.GlobalAveragePooling1D()
    assert_allclose(model.predict_on_batch(ids), model.backbone(ids).numpy().mean(1), atol=1e-5)


def test_any_mapping_of_inputs_serves():
    model = encoder()
    x = model.preprocess(TEXTS)
    assert_array_equal(model.predict(UserDict(x), verbose=0), model.predict(x, verbose=0))
    assert_array_equal(model(UserDict(x)), model(x))


def test_long_texts_are_cut_to_the_context():
    assert encoder().preprocess("a " * 99)["input_ids"].tolist() == [[2, *[4] * 14, 3]]


def test_a_taggers_loss_leaves_out_the_padding(device):
    model = encoder(task="token_classification", labels=["in", "out"])
    model.compile(loss=LOSS, metrics=["accuracy"])
    x = model.preprocess(TEXTS)
    real, tags = x["attention_mask"] > 0, x["input_ids"] % 2
    scores = model.predict(x, verbose=0)[real]
    expected = [float(LOSS(tags[real], scores)), np.mean(scores.argmax(-1) == tags[real])]
    assert_allclose(model.evaluate(x, tags, verbose=0), expected, rtol=1e-5)


def test_pooling_on_top_leaves_out_the_padding():
    backbone = encoder()
    inputs = {
        name: mila.Input((None,), dtype="int32", name=name)
        for name in ("input_ids", "attention_mask", "token_type_ids")
    }
    model = mila.Model(inputs, mila.layers.GlobalAveragePooling1D()(backbone(inputs)))
    assert_allclose(model.predict(backbone.preprocess(TEXTS), verbose=0), backbone.embed(TEXTS), atol=1e-5)


def test_learns_where_answers_lie(device):
    model, spans = encoder(task="question_answering"), np.array([[2, 5], [1, 1], [1, 3]])
    model.compile(mila.optimizers.Adam(0.01), mila.losses.SparseCategoricalCrossentropy(from_logits=True, axis=1))
    model.fit(x := model.preprocess(TEXTS), spans, epochs=60, verbose=0)
    assert_array_equal(model.predict(x, verbose=0).argmax(1), spans)


def test_adapters_and_the_head_alone_train_resume_and_merge(tmp_path, device):
    encoder(dropout=0.1).save_pretrained(tmp_path / "base")
    model = from_pretrained(tmp_path / "base", num_labels=3)
    model.enable_lora(2, targets="query_key_value")
    adapters = {weight for weight in model.weights if "lora" in weight.name}
    assert len(adapters) == 4
    assert set(model.trainable_weights) == adapters | set(model.head.weights)
    model.compile(mila.optimizers.Adam(0.03), LOSS)
    x, y = model.preprocess(TEXTS), np.arange(3)
    model.fit(x, y, epochs=30, verbose=0)
    paths = tmp_path / "model.keras", tmp_path / "model.h5"
    for path in paths:
        model.save(path)
    model.train_on_batch(x, y)
    expected = model.predict_on_batch(x)
    assert_array_equal(expected.argmax(-1), y)
    for resumed in map(mila.models.load_model, paths):
        resumed.train_on_batch(x, y)
        assert_array_equal(resumed.predict_on_batch(resumed.preprocess(TEXTS)), expected)

    model.save_lora_weights(tmp_path / "small.lora.h5")
    fresh = from_pretrained(tmp_path / "base", num_labels=3)
    fresh.load_lora_weights(tmp_path / "small.lora.h5")
    assert_array_equal(fresh.predict_on_batch(x), expected)
    model.save_pretrained(tmp_path / "merged")
    assert_allclose(from_pretrained(tmp_path / "merged").predict_on_batch(x), expected, atol=1e-4)


@pytest.mark.parametrize(
    "copied", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))], ids=["deepcopy", "pickle"]
)
def test_a_copy_embeds_with_its_own_weights(copied):
    model = encoder()
    vectors, twin = model.embed(TEXTS), copied(model)
    model.set_weights([0 * weight for weight in model.get_weights()])
    assert_array_equal(twin.embed(TEXTS), vectors)
    assert not model.embed(TEXTS).any()


def test_a_tokenizers_file_is_rewritten_only_once_it_changes(tmp_path):
    model = encoder()
    model.save_pretrained(tmp_path / "a")
    (tmp_path / "a/tokenizer.json").write_text(original := model.tokenizer.to_str(pretty=True))
    model = from_pretrained(tmp_path / "a")
    model.preprocess("a")
    model.save_pretrained(tmp_path / "b")
    assert (tmp_path / "b/tokenizer.json").read_text() == original
    model.tokenizer.add_tokens(["new"])
    model.save_pretrained(tmp_path / "b")
    assert from_pretrained(tmp_path / "b").tokenizer.token_to_id("new") == 30


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        (np.ones((1, 17), int), "context of 16 tokens"),
        ({"ids": np.ones((1, 3), int)}, r"takes `input_ids`.*\['ids'\]"),
        (
            {"input_ids": np.ones((1, 3), int), "attention_mask": np.ones((1, 4), int)},
            "`attention_mask` of the ids' shape",
        ),
        (np.array(["a b"]), "preprocess"),
    ],
)
def test_mistakes(inputs, message):
    with pytest.raises(ValueError, match=message):
        encoder().predict(inputs, verbose=0)
