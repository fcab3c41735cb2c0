import copy
import pickle
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import mila
from mila.applications import GPT2, Llama
from tests.applications.tiny import CONTEXT, IDS, KINDS, LLAMA3, VOCABULARY, logits, tiny, with_tokenizer

LOSS = mila.losses.SparseCategoricalCrossentropy(from_logits=True)


@pytest.mark.parametrize("kind", KINDS)
def test_logits_depend_only_on_earlier_tokens(kind, device):
    model = tiny(kind)
    whole = logits(model)
    assert whole.shape == (*IDS.shape, VOCABULARY)
    assert_allclose(logits(model, IDS[:, :9]), whole[:, :9], atol=1e-4)
    assert not np.allclose(logits(model, IDS[:, 1:]), whole[:, 1:], atol=1e-2)


@pytest.mark.parametrize("kind", ["gpt2 variant", "llama"])
@pytest.mark.usefixtures("without_tf32")
def test_packed_rows_train_as_padded_ones_do(kind, device):
    texts = [np.random.default_rng(length).integers(VOCABULARY, size=length) for length in (9, 24, 2, 13, 31, 7)]
    inputs, targets = [text[:-1] for text in texts], [text[1:] for text in texts]
    packed, padded = tiny(kind), tiny(kind)
    for model in (packed, padded):
        model.compile("sgd", mila.losses.SparseCategoricalCrossentropy(from_logits=True, ignore_class=-1))
    pack, pad = partial(mila.utils.pack_sequences, length=CONTEXT), partial(mila.utils.pad_sequences, padding="post")
    loss = packed.train_on_batch(pack(inputs), pack(targets, value=-1).tokens)
    assert loss == pytest.approx(padded.train_on_batch(pad(inputs), pad(targets, value=-1)), rel=1e-5)
    for got, want in zip(packed.get_weights(), padded.get_weights(), strict=True):
        assert_allclose(got, want, atol=1e-6)


@pytest.mark.parametrize("dtype", ["float32", "mixed_bfloat16"])
@pytest.mark.parametrize("cls", [GPT2, Llama])
def test_generates_what_it_was_trained_on(cls, dtype, device):
    mila.utils.set_random_seed(0)
    model, cycle = cls(5, 16, 32, 1, 2, dropout=0.05, dtype=dtype), [0, 1, 0, 2, 0, 3, 4]
    untrained = model.generate(cycle[:2], 12, temperature=0)
    model.compile(mila.optimizers.AdamW(0.003), LOSS)
    model.fit(mila.utils.TokenDataset(cycle * 100, 16, 8), steps_per_epoch=400, verbose=0)
    assert untrained != model.generate(cycle[:2], 12, temperature=0) == cycle * 2


@pytest.mark.parametrize(("kind", "suffix"), [("gpt2", ".h5"), ("gpt2 variant", ".keras"), ("llama 3", ".h5")])
def test_a_saved_model_keeps_its_tokenizer_and_trains_on(kind, suffix, tmp_path, device):
    model, batch = with_tokenizer(kind, stop_tokens=[3], start_token=4), (IDS[:, :-1], IDS[:, 1:])
    model.compile("adamw", LOSS)
    model.train_on_batch(*batch)
    text = model.generate("Hi", 9, seed=0)
    model.save(tmp_path / f"model{suffix}")
    loaded = mila.models.load_model(tmp_path / f"model{suffix}")
    assert loaded.get_config() == model.get_config()
    assert loaded.generate("Hi", 9, seed=0) == text
    for each in (model, loaded):
        each.train_on_batch(*batch)
    assert_array_equal(logits(loaded), logits(model))


def test_generating_adds_no_state_to_the_model():
    model = with_tokenizer()
    variables, text = model.variables, model.generate("Hi", 9, seed=0)
    assert model.variables == variables
    assert pickle.loads(pickle.dumps(model)).generate("Hi", 9, seed=0) == text


def test_a_copy_generates_from_its_own_weights():
    model = tiny()
    expected, twin = model.generate([1, 2], 9, temperature=0), copy.deepcopy(model)
    model.set_weights([0 * weight for weight in model.get_weights()])
    assert twin.generate([1, 2], 9, temperature=0) == expected != model.generate([1, 2], 9, temperature=0)


def test_serves_as_a_layer():
    ids = mila.Input((None,), dtype="int32")
    assert mila.Model(ids, tiny()(ids)).output_shape == (None, None, VOCABULARY)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: logits(tiny(), np.zeros((1, CONTEXT + 1), int)), "context of 40 tokens"),
        (lambda: logits(tiny("llama"), np.zeros((1, CONTEXT + 1), int)), "context of 40 tokens"),
        (lambda: logits(tiny(), [[VOCABULARY]]), r"GPT2.*\[0, 61\), but got 61"),
        (lambda: tiny()(IDS, mask=IDS > 0), "mask"),
        (lambda: GPT2(9, 9, 10, 1, 3), "multiple of num_heads"),
        (lambda: Llama(9, 9, 8, 0, 2), "num_layers=0"),
        (lambda: tiny("llama", rope_scaling={"rope_type": "linear"}), "factor=None"),
        (lambda: tiny("llama", rope_scaling="linear"), "`rope_scaling` must be a dict"),
        (lambda: tiny("llama", rope_scaling=LLAMA3 | {"beta_fast": 32}), "beta_fast"),
    ],
)
def test_mistakes(mistake, message):
    with pytest.raises(ValueError, match=message):
        mistake()


@pytest.mark.parametrize("kind", ["gpt2", "llama"])
def test_padding_on_either_side_changes_no_result(kind, device):
    model, real = tiny(kind), np.arange(23) < np.array([[23], [9]])
    alone = logits(model, IDS[1:, :9])[0]
    assert_allclose(model.predict_on_batch({"input_ids": IDS, "attention_mask": real})[1, :9], alone, atol=1e-4)
    left = {"input_ids": np.roll(IDS, 14, 1), "attention_mask": real[:, ::-1]}
    assert_allclose(model.predict_on_batch(left)[1, 14:], alone, atol=1e-4)


def test_examples_count_each_real_token_once(device):
    model, texts = with_tokenizer("llama"), ["a long line", "hi"]
    model.compile(loss=LOSS)
    rows = [np.array([model.tokenizer.encode(text).ids]) for text in texts]
    total = sum(model.evaluate(row[:, :-1], row[:, 1:], verbose=0) * (row.size - 1) for row in rows)
    assert model.evaluate(*model.examples(texts), verbose=0) == pytest.approx(total / 11, rel=1e-5)
