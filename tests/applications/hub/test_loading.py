import json
import tracemalloc

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from safetensors.numpy import load_file

import mila
from mila.applications import GPT2, Llama, PretrainedResNet, from_pretrained
from mila.applications.hub import tensors
from mila.applications.hub.families import FAMILIES
from mila.applications.hub.family import Config
from mila.applications.preprocessors import text
from tests.applications.tiny import IDS, edit_config, edit_tensors, encoder, logits, tiny

POOLER = {
    "pooler.dense.weight": np.arange(144, dtype="float32").reshape(12, 12),
    "pooler.dense.bias": np.ones(12, "float32"),
}


@pytest.fixture
def base(tmp_path):
    """As BERT is published: with a pooler, a masked-language head, and old spellings."""

    def as_published(tensors):
        renamed = {name.replace("LayerNorm.weight", "LayerNorm.gamma"): array for name, array in tensors.items()}
        return {f"bert.{name}": array for name, array in (renamed | POOLER).items()} | {
            "cls.predictions.bias": np.ones(30)
        }

    encoder().save_pretrained(tmp_path / "base")
    edit_tensors(tmp_path / "base", as_published)
    edit_config(tmp_path / "base", architectures=["BertForMaskedLM"], finetuning_task="none", new_and_off=None)
    return tmp_path / "base"


def test_a_masked_language_model_gives_states_and_keeps_its_pooler_through_files(base, tmp_path):
    model = from_pretrained(base)
    assert (model.task, model.head, model.labels) == ("features", None, None)
    assert_array_equal(logits(model, IDS[:, :9] % 30), logits(encoder(), IDS[:, :9] % 30))
    model.save(tmp_path / "model.h5")
    mila.models.load_model(tmp_path / "model.h5").save_pretrained(tmp_path / "again")
    assert_array_equal(
        load_file(tmp_path / "again/model.safetensors")["pooler.dense.weight"], POOLER["pooler.dense.weight"]
    )
    assert json.loads((tmp_path / "again/config.json").read_text())["finetuning_task"] == "none"


def test_a_pooler_in_bfloat16_is_written_back(base, tmp_path):
    edit_tensors(base, lambda tensors: {name: array.astype(ml_dtypes.bfloat16) for name, array in tensors.items()})
    from_pretrained(base).save_pretrained(tmp_path / "again")
    pooler = load_file(tmp_path / "again/model.safetensors")["pooler.dense.weight"]
    assert_array_equal(pooler, POOLER["pooler.dense.weight"].astype(ml_dtypes.bfloat16), strict=True)


def test_a_new_head_starts_from_the_pooler_and_follows_the_seed(base, device):
    heads = []
    for seed in (0, 0, 1):
        mila.utils.set_random_seed(seed)
        heads.append(from_pretrained(base, num_labels=3).head)
    assert_array_equal(heads[0].hidden.kernel, POOLER["pooler.dense.weight"].T)
    assert heads[0].logits.kernel.shape == (12, 3)
    assert_array_equal(heads[0].logits.kernel, heads[1].logits.kernel)
    assert not np.array_equal(heads[0].logits.kernel, heads[2].logits.kernel)


@pytest.mark.parametrize("family", ["bert", "roberta", "distilbert"])
def test_a_trained_head_stays_unless_another_is_asked_for(family, tmp_path):
    trained = encoder(family, task="classification", labels=["no", "yes"])
    trained.save_pretrained(tmp_path)
    for keywords, labels in [
        ({}, ("no", "yes")),
        ({"num_labels": 2}, ("no", "yes")),
        ({"labels": ["0", "1"]}, ("0", "1")),
    ]:
        same = from_pretrained(tmp_path, **keywords)
        assert same.labels == labels
        assert_array_equal(same.head.logits.kernel, trained.head.logits.kernel)
    wider = from_pretrained(tmp_path, labels=["a", "b", "c"])
    assert wider.head.logits.kernel.shape == (12, 3)
    assert_array_equal(wider.head.hidden.kernel, trained.head.hidden.kernel)
    tagger = from_pretrained(tmp_path, task="token_classification", num_labels=2)
    assert not np.array_equal(tagger.head.logits.kernel, trained.head.logits.kernel)
    assert from_pretrained(tmp_path, task="features").head is None


def test_a_decoder_changes_its_head(tmp_path):
    model = tiny("llama 3")
    model.save_pretrained(tmp_path)
    classifier = from_pretrained(tmp_path, num_labels=4)
    assert logits(classifier).shape == (2, 4)
    with pytest.raises(ValueError, match="task='generation'"):
        classifier.generate([1])
    classifier.save_pretrained(tmp_path / "classifier")
    assert_array_equal(logits(Llama.from_pretrained(tmp_path / "classifier")), logits(classifier))
    from_pretrained(tmp_path, task="features").save_pretrained(tmp_path / "bare")
    with pytest.raises(ValueError, match=r"no tensor 'lm_head\.weight'"):
        Llama.from_pretrained(tmp_path / "bare")

    tiny().save_pretrained(tmp_path)
    edit_config(tmp_path, architectures=["GPT2Model"])
    assert logits(from_pretrained(tmp_path)).shape[-1] == 24
    assert_array_equal(logits(GPT2.from_pretrained(tmp_path)), logits(tiny()))


def test_a_tokenizer_that_mila_cannot_read_is_passed_on(base, tmp_path):
    for name in text.FILES:
        (base / name).unlink(missing_ok=True)
    (base / "spiece.model").write_bytes(b"pieces")
    model = from_pretrained(base)
    assert model.tokenizer is None
    model.save_pretrained(tmp_path / "again")
    assert (tmp_path / "again/spiece.model").read_bytes() == b"pieces"
    model.tokenizer = None
    model.save_pretrained(tmp_path / "without")
    assert not (tmp_path / "without/spiece.model").exists()


def test_a_tied_table_may_be_stored_as_the_head(tmp_path):
    tiny("llama").save_pretrained(tmp_path)
    edit_tensors(
        tmp_path, lambda tensors: {name.replace("model.embed_tokens", "lm_head"): x for name, x in tensors.items()}
    )
    assert_array_equal(logits(from_pretrained(tmp_path)), logits(tiny("llama")))


@pytest.mark.parametrize(
    ("changes", "keywords", "message"),
    [
        ({"position_embedding_type": "relative_key"}, {}, "position_embedding_type='relative_key'"),
        ({"is_decoder": True}, {}, "is_decoder=True"),
        ({"num_experts": 4}, {}, "num_experts=4"),
        ({"hidden_dropout_prob": 1}, {}, "dropout=1"),
        ({"layer_norm_eps": "small"}, {}, "epsilon='small'"),
        ({"architectures": ["BertForMultipleChoice"]}, {}, "BertForMultipleChoice.*`task`"),
        ({"architectures": ["BertForTokenClassification"]}, {}, r"no tensor 'classifier\.weight'"),
        ({"architectures": ["BertForTokenClassification"], "id2label": {"1": "a"}}, {}, "id2label"),
        ({}, {"task": "generation"}, "task='generation'"),
        ({}, {"task": "classification"}, "`num_labels`"),
        ({}, {"task": "features", "num_labels": 2}, "has no labels"),
        ({}, {"num_labels": 0}, "num_labels=0"),
        ({}, {"labels": []}, "classes' names"),
        ({}, {"num_labels": 3, "labels": ["a"]}, "list of 3"),
        ({}, {"patch_size": 4}, "no argument named 'patch_size'"),
    ],
)
def test_mistakes_are_named(changes, keywords, message, base):
    edit_config(base, **changes)
    with pytest.raises(ValueError, match=message):
        from_pretrained(base, **keywords)


def test_an_unknown_setting_can_be_ignored_but_no_unknown_tensor(base):
    edit_config(base, num_experts=4)
    assert from_pretrained(base, ignore=["num_experts"]).task == "features"
    edit_tensors(base, lambda tensors: tensors | {"bert.router.weight": np.ones(3, "float32")})
    with pytest.raises(ValueError, match=r"router\.weight"):
        from_pretrained(base, ignore=["num_experts"], num_labels=2)


def test_a_new_dropout_reaches_every_rate(tmp_path):
    encoder(dropout=0.1, attention_dropout=0.2, head_dropout=0.3).save_pretrained(tmp_path)
    model = from_pretrained(tmp_path, dropout=0, num_labels=2)
    assert model.variables == model.weights


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "mixed_float16"])
@pytest.mark.parametrize("kind", ["gpt2", "llama 3"])
def test_weights_arrive_in_pieces_and_none_is_drawn(kind, dtype, tmp_path, monkeypatch, device):
    model = tiny(kind, dropout=0, dtype=dtype)
    model.save_pretrained(tmp_path / "folder")
    model.save(tmp_path / "model.keras")
    monkeypatch.setattr(tensors, "_PIECE_BYTES", 500)
    monkeypatch.setattr(mila.initializers.Initializer, "__call__", lambda *_, **__: pytest.fail("A weight was drawn."))
    for loaded in (from_pretrained(tmp_path / "folder", dtype=dtype), mila.models.load_model(tmp_path / "model.keras")):
        for got, want in zip(loaded.weights, model.weights, strict=True):
            assert got.context is want.context
            assert_array_equal(got.numpy(), want.numpy(), strict=True)
        assert_array_equal(logits(loaded), logits(model))


def test_loading_needs_little_more_than_the_model(tmp_path):
    with mila.device("cpu"):
        model = Llama(40_000, 8, 256, 1, 2, tie_embeddings=False, initializer_range=0)
        model.save_pretrained(tmp_path)
        from_pretrained(tmp_path)
        tracemalloc.start()
        try:
            from_pretrained(tmp_path)
            _, peak = tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()
    assert 1 < peak / (4 * model.count_params()) < 1.15


@pytest.mark.parametrize(
    ("architecture", "parameters", "a_tensor"),
    [
        ("resnet18", 11_689_512, "layer2.0.downsample.1.running_var"),
        ("resnet26d", 16_014_408, "layer1.0.downsample.2.weight"),
        ("resnet10t", 5_435_488, "conv1.6.weight"),
        ("resnext50_32x4d", 25_028_904, "layer4.2.conv3.weight"),
    ],
)
def test_timm_names_its_designs(architecture, parameters, a_tensor, tmp_path, undrawn):
    """The counts are timm's."""
    config = {"architecture": architecture, "num_classes": 1000, "pretrained_cfg": {"input_size": [3, 32, 32]}}
    settings = FAMILIES["timm-resnet"].read(Config(config))
    model = PretrainedResNet(family="timm-resnet", labels=list(map(str, range(1000))), **settings)
    assert sum(weight.size for weight in model.trainable_weights) == parameters
    model.head.kernel.assign(np.random.default_rng(0).random(model.head.kernel.shape))
    model.save_pretrained(tmp_path)
    assert a_tensor in tensors.index(tmp_path / "model.safetensors")
    (tmp_path / "config.json").write_text(json.dumps(config))
    assert_array_equal(from_pretrained(tmp_path).head.kernel, model.head.kernel)
    edit_config(tmp_path, architecture=f"se{architecture}")
    with pytest.raises(ValueError, match=f"se{architecture}"):
        from_pretrained(tmp_path)
