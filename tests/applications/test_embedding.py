import json

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose
from safetensors.numpy import save_file

import mila
from mila.applications import embedding, from_pretrained
from tests.applications.tiny import encoder, with_tokenizer

RNG = np.random.default_rng(0)
TEXTS = [" ".join(RNG.choice(list("abcdefgh"), length)) for length in RNG.integers(1, 13, 70)]


def states_of(model, text, **options):
    return model.predict_on_batch(model.preprocess(text, **options))[0]


def with_modules(folder, files, kinds=("Pooling",)):
    encoder().save_pretrained(folder)
    modules = [{"type": "sentence_transformers.models.Transformer", "path": ""}]
    modules += [
        {"type": f"sentence_transformers.models.{kind}", "path": f"{n}_{kind}"} for n, kind in enumerate(kinds, 1)
    ]
    for name, content in ({"modules.json": modules} | files).items():
        (folder / name).parent.mkdir(exist_ok=True)
        if name.endswith("safetensors"):
            save_file(content, folder / name)
        else:
            (folder / name).write_text(json.dumps(content))
    return from_pretrained(folder)


@pytest.mark.parametrize("family", ["bert", "roberta", "decoder"])
@pytest.mark.usefixtures("without_tf32")
def test_packed_texts_give_the_means_of_single_ones(family, tmp_path, monkeypatch, device):
    monkeypatch.setattr(embedding, "_TEXTS_AT_ONCE", 50)
    monkeypatch.setattr(embedding, "_TOKENS_A_BATCH", 256)
    if family == "decoder":
        with_tokenizer("llama").save_pretrained(tmp_path)
    model = from_pretrained(tmp_path, task="features") if family == "decoder" else encoder(family)
    x = model.preprocess(TEXTS)
    real = x["attention_mask"][..., None]
    vectors = model.embed(TEXTS)
    assert vectors.dtype == "float32"
    assert_allclose(vectors, (model.predict(x, verbose=0) * real).sum(1) / real.sum(1), atol=1e-4)
    assert_allclose(model.embed(TEXTS[3]), vectors[3], atol=1e-4)
    assert model.embed([]).shape == (0, model.width)


@pytest.mark.parametrize(
    ("config", "pooled"),
    [
        ({"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False}, lambda x: x[0]),
        ({"pooling_mode_mean_tokens": True, "pooling_mode_max_tokens": True}, lambda x: [*x.max(0), *x.mean(0)]),
        ({"pooling_mode_mean_sqrt_len_tokens": True}, lambda x: x.sum(0) / 2),
        ({"pooling_mode_weightedmean_tokens": True}, lambda x: [0.1, 0.2, 0.3, 0.4] @ x),
        ({"pooling_mode": "lasttoken"}, lambda x: x[-1]),
    ],
)
def test_poolings(config, pooled, tmp_path):
    model = with_modules(tmp_path, {"1_Pooling/config.json": config})
    assert_allclose(model.embed(["a b", "c"])[0], pooled(states_of(model, "a b")), atol=1e-5)


@pytest.mark.parametrize("dtype", [np.float32, ml_dtypes.bfloat16])
def test_all_steps_of_a_checkpoint_survive_saving(dtype, tmp_path):
    kernel, bias = RNG.normal(size=(5, 12)).astype(dtype), np.ones(5, dtype)
    files = {
        "1_Pooling/config.json": {"pooling_mode_mean_tokens": True},
        "2_Dense/config.json": {"activation_function": "torch.nn.modules.activation.Tanh"},
        "2_Dense/model.safetensors": {"linear.weight": kernel, "linear.bias": bias},
        "sentence_bert_config.json": {"max_seq_length": 5, "do_lower_case": True},
        "config_sentence_transformers.json": {"prompts": {"query": "q "}, "default_prompt_name": "query"},
    }
    with_modules(tmp_path, files, ("Pooling", "Dense", "Normalize")).save_pretrained(tmp_path / "again")
    from_pretrained(tmp_path / "again").save(tmp_path / "model.h5")
    model = mila.models.load_model(tmp_path / "model.h5")
    for prompt, seen in [(None, "q a b"), ("", "a b c")]:
        vector = np.tanh(kernel @ states_of(model, seen).mean(0) + bias)
        assert_allclose(model.embed("A B C D", prompt), vector / np.linalg.norm(vector), atol=1e-5)


@pytest.mark.parametrize(
    ("files", "kinds", "message"),
    [
        ({}, ["Pooling"], "1_Pooling/config.json is damaged"),
        ({"1_Pooling/config.json": {"pooling_mode_median_tokens": True}}, ["Pooling"], "median"),
        ({"1_Dense/model.safetensors": {"weight": np.ones(2)}}, ["Dense"], "1_Dense/model.safetensors is damaged"),
        ({}, ["LSTM"], "module='LSTM'"),
        ({"modules.json": {"type": 1}}, [], "modules.json is damaged"),
    ],
)
def test_what_cannot_be_followed_is_named(files, kinds, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        with_modules(tmp_path, files, kinds).embed("a")
