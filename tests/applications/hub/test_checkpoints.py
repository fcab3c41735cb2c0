import json

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from safetensors.numpy import load_file, save_file

from mila import layers
from mila.applications import GPT2, Llama
from tests.applications.tiny import KINDS, edit_config, edit_tensors, logits, tiny, with_tokenizer

WEIGHTS, INDEX = "model.safetensors", "model.safetensors.index.json"


@pytest.mark.parametrize("kind", KINDS)
def test_round_trip(kind, tmp_path, device):
    model = with_tokenizer(kind, stop_tokens=[3, 9], start_token=1, name="model")
    model.save_pretrained(tmp_path / "new folder")
    loaded = type(model).from_pretrained(str(tmp_path / "new folder"), name="model")
    assert loaded.get_config() == model.get_config()
    assert loaded.tokenizer.to_str() == model.tokenizer.to_str()
    assert_array_equal(logits(loaded), logits(model))


def test_llama_projections_are_stored_apart_and_transposed(tmp_path):
    model = tiny("llama")
    model.save_pretrained(tmp_path)
    tensors = load_file(tmp_path / WEIGHTS)
    stored = [tensors[f"model.layers.1.self_attn.{part}_proj.weight"] for part in "qkv"]
    assert [array.shape for array in stored] == [(24, 24), (8, 24), (8, 24)]
    assert_array_equal(np.concatenate(stored).T, model.blocks[1].attention.input_dense.kernel)


def test_shards_of_bfloat16(tmp_path):
    model = tiny("llama")
    model.save_pretrained(tmp_path)
    tensors = {name: array.astype(ml_dtypes.bfloat16) for name, array in load_file(tmp_path / WEIGHTS).items()}
    (tmp_path / WEIGHTS).unlink()
    shards = {name: f"part-{number % 3}.safetensors" for number, name in enumerate(tensors)}
    for shard in set(shards.values()):
        save_file({name: array for name, array in tensors.items() if shards[name] == shard}, tmp_path / shard)
    (tmp_path / INDEX).write_text(json.dumps({"weight_map": shards}))
    for loaded, weight in zip(Llama.from_pretrained(tmp_path).get_weights(), model.get_weights(), strict=True):
        assert_array_equal(loaded, weight.astype(ml_dtypes.bfloat16).astype("float32"), strict=True)

    (tmp_path / "part-1.safetensors").unlink()
    with pytest.raises(FileNotFoundError, match="part-1"):
        Llama.from_pretrained(tmp_path)
    (tmp_path / INDEX).write_text(json.dumps({"weight_map": {"x": "../part-0.safetensors"}}))
    with pytest.raises(ValueError, match="files of its own folder"):
        Llama.from_pretrained(tmp_path)


def test_older_spellings_and_files_saved_on_windows(tmp_path):
    def older(tensors):
        bare = {name.removeprefix("transformer."): array for name, array in tensors.items()}
        return bare | {"h.0.attn.bias": np.ones((1, 1, 4, 4), bool), "lm_head.weight": bare["wte.weight"]}

    model = with_tokenizer()
    model.save_pretrained(tmp_path)
    edit_tensors(tmp_path, older)
    for path in tmp_path.glob("*.json"):
        path.write_text(path.read_text("utf-8"), "utf-8-sig", newline="\r\n")
    assert GPT2.from_pretrained(tmp_path).generate("a", 9, seed=0) == model.generate("a", 9, seed=0)


@pytest.mark.parametrize("kind", ["llama", "llama 3"])
def test_rotary_settings_as_transformers_5_gathers_them(kind, tmp_path):
    model = tiny(kind)
    model.save_pretrained(tmp_path)
    scaling = model.rope_scaling or {"rope_type": "default"}
    gathered = scaling | {"rope_theta": model.rope_theta, "partial_rotary_factor": 1.0}
    edit_config(tmp_path, rope_theta=None, rope_scaling=None, rope_parameters=gathered)
    assert_array_equal(logits(Llama.from_pretrained(tmp_path)), logits(model))


def test_keywords_replace_the_checkpoints_settings(tmp_path, device):
    model = tiny()
    model.save_pretrained(tmp_path)
    loaded = GPT2.from_pretrained(tmp_path, dropout=0, dtype="bfloat16")
    assert (loaded.drop.rate, loaded.blocks[0].attention.dropout, loaded.blocks[0].drop.rate) == (0, 0, 0)
    assert_allclose(logits(loaded), logits(model), atol=0.05 * np.ptp(logits(model)))
    loaded.save_pretrained(tmp_path)
    assert load_file(tmp_path / WEIGHTS)["transformer.wte.weight"].dtype.name == "bfloat16"


def test_a_chat_template_survives(tmp_path):
    with_tokenizer().save_pretrained(tmp_path / "a")
    (tmp_path / "a/chat_template.jinja").write_text("{{ messages }}")
    GPT2.from_pretrained(tmp_path / "a").save_pretrained(tmp_path / "b")
    assert (tmp_path / "b/chat_template.jinja").read_text() == "{{ messages }}"


def test_an_earlier_models_template_is_set_aside_but_not_a_tokenizer_that_was_added(tmp_path):
    earlier = with_tokenizer()
    earlier.chat_template = "{{ messages }}"
    earlier.save_pretrained(tmp_path)
    with_tokenizer().save_pretrained(tmp_path)
    assert GPT2.from_pretrained(tmp_path).chat_template is None
    assert (tmp_path / "chat_template.jinja.old").read_text() == "{{ messages }}"
    tiny().save_pretrained(tmp_path)
    assert GPT2.from_pretrained(tmp_path).tokenizer.get_vocab_size() == 256


@pytest.mark.parametrize(
    ("kind", "changes", "message"),
    [
        ("gpt2", {"model_type": "llama"}, "model_type='llama'"),
        ("gpt2", {"activation_function": "mish"}, "activation_function='mish'"),
        ("gpt2", {"scale_attn_by_inverse_layer_idx": True}, "scale_attn_by_inverse_layer_idx"),
        ("gpt2", {"quantization_config": {"bits": 4}}, "quantization_config"),
        ("gpt2", {"n_layer": 3}, "no tensor 'h.2"),
        ("gpt2", {"n_layer": 1}, "no use for, such as 'h.1"),
        ("gpt2", {"n_layer": "2"}, "num_layers='2'"),
        ("gpt2", {"vocab_size": 62}, r"\(62, 24\) in 'wte.weight'.*\(61, 24\)"),
        ("gpt2", {"vocab_size": 10**12}, "far more than the file holds"),
        ("gpt2", {"use_bias": False}, "is not zero"),
        ("gpt2 variant", {"tie_word_embeddings": True}, "tie_embeddings=False"),
        ("llama", {"tie_word_embeddings": False}, "no tensor 'lm_head.weight'"),
        ("llama", {"attention_bias": True}, "no tensor 'layers.0.self_attn.q_proj.bias'"),
        ("llama", {"hidden_act": "relu2"}, "hidden_act"),
        ("llama", {"rope_scaling": {"type": "dynamic", "factor": 2}}, "rope_type='dynamic'"),
        ("llama", {"rope_parameters": {"rope_type": "longrope", "rope_theta": 9}}, "rope_type='longrope'"),
        ("llama", {"rope_parameters": {"partial_rotary_factor": 0.5}}, "partial_rotary_factor=0.5"),
        ("llama", {"rope_parameters": {"rope_type": "default", "mrope_section": [1, 1]}}, "mrope_section"),
        ("llama", {"rope_scaling": "linear"}, "wrong kind"),
        ("llama", {"sliding_window": 7}, r"sliding_window=7, which mila does not know.*ignore=\['sliding_window'\]"),
        ("llama", {"auto_map": {"AutoModel": "mine.Model"}}, "never runs such code"),
        ("llama", {"is_decoder": "yes"}, "is_decoder='yes'"),
        ("llama", {"model_type": "mamba"}, "model_type='mamba', but mila knows only bert"),
        ("llama", {"num_hidden_layers": 10**9, "hidden_size": 6}, "more steps than the limit"),
    ],
)
def test_a_config_that_cannot_be_followed_raises(kind, changes, message, tmp_path):
    model = tiny(kind)
    model.save_pretrained(tmp_path)
    edit_config(tmp_path, **changes)
    with pytest.raises(ValueError, match=message):
        type(model).from_pretrained(tmp_path)


@pytest.mark.parametrize("name", ["config.json", "generation_config.json", "tokenizer.json", WEIGHTS])
def test_a_file_that_is_cut_short_is_named(name, tmp_path):
    with_tokenizer().save_pretrained(tmp_path)
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:-9])
    with pytest.raises(ValueError, match=f"{name}.* is damaged"):
        GPT2.from_pretrained(tmp_path)


def test_what_is_missing_is_named(tmp_path):
    tiny().save_pretrained(tmp_path)
    for path in (tmp_path / "absent", str(tmp_path / "absent"), tmp_path / WEIGHTS):
        with pytest.raises(FileNotFoundError, match="is not a folder"):
            GPT2.from_pretrained(path)
    for name in (WEIGHTS, "config.json"):
        (tmp_path / name).unlink()
        with pytest.raises(FileNotFoundError, match=f"has no {name}"):
            GPT2.from_pretrained(tmp_path)


def test_a_new_head_is_written_whole_or_refused(tmp_path):
    model = GPT2(11, 8, 4, 1, 2)
    model.head = layers.Dense(11)
    model.head.build((None, 4))
    with pytest.raises(ValueError, match=r"no place for the weights.*bias"):
        model.save_pretrained(tmp_path)
    assert not list(tmp_path.iterdir())
    model.head = layers.Dense(11, use_bias=False)
    ids = np.array([[1, 2]])
    expected = model(ids)
    model.save_pretrained(tmp_path)
    assert_array_equal(GPT2.from_pretrained(tmp_path)(ids), expected)


def test_a_folder_has_no_revisions(tmp_path):
    with pytest.raises(ValueError, match="revision='v2'"):
        GPT2.from_pretrained(tmp_path, revision="v2")


def test_saving_and_loading_read_a_folders_name_alike(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(tmp_path / "home"))
    tiny().save_pretrained("~/model")
    assert_array_equal(GPT2.from_pretrained("~/model").get_weights()[0], tiny().get_weights()[0])
    with pytest.raises(ValueError, match="is remote"):
        tiny().save_pretrained("s3://bucket/model")
