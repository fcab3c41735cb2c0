"""Tokenizers, image processors and Whisper's features against `transformers`. Only small files are downloaded."""

import itertools
import json
from pathlib import Path

import numpy as np
import pytest
import tokenizers
import transformers
from huggingface_hub import snapshot_download
from PIL import Image
from transformers import AutoTokenizer, WhisperFeatureExtractor
from transformers.models.auto.image_processing_auto import AutoImageProcessor

from mila.applications.preprocessors import audio, images, text
from mila.applications.preprocessors.files import PROCESSOR_FILES
from mila.applications.preprocessors.tokenizer import read_tokenizer

NAMES = ["config.json", *text.FILES, *PROCESSOR_FILES]
TEXTS = [
    "The naïve Keeper counted  1,204 ships,   3 of them Ｆｕｌｌ.",  # noqa: RUF001
    "",
    "  leading\tand trailing \n\n",
    "東京 is large 🙂 e\u0301 \u200b\x00",
    "a [MASK] b <mask> c</s><s> d <|endoftext|> <extra_id_0> <new> x<New>y <bos>z",
    "It's long. " * 30,
]
PAIRS = list(itertools.product(TEXTS[::2] + TEXTS[-1:], repeat=2))
TOKENS = {"added_tokens.json": {"<New>": 60001, "<new>": 60000}}


def fetched(name):
    folder = Path(snapshot_download(name, allow_patterns=NAMES))
    return {name: (folder / name).read_bytes() for name in NAMES if (folder / name).exists()}


def changed(files, changes):
    """None removes a file, and a dict updates it."""
    updates = {name: json.loads(files.get(name, "{}")) | new for name, new in changes.items() if new is not None}
    kept = {name: content for name, content in files.items() if name not in changes}
    return kept | {name: json.dumps(content).encode() for name, content in updates.items()}


def written(files, folder):
    folder.mkdir()
    for name, content in files.items():
        (folder / name).write_bytes(content)
    return folder


def options(**values):
    return {"tokenizer_config.json": values}


def check_tokenizer(files, tmp_path):
    tokenizer, peer = read_tokenizer(files), AutoTokenizer.from_pretrained(written(files, tmp_path / "first"))
    saved = files | {"tokenizer.json": tokenizer.to_str().encode()}
    assert read_tokenizer(saved).to_str() == tokenizer.to_str()
    again = AutoTokenizer.from_pretrained(written(saved, tmp_path / "saved"))
    assert again(TEXTS).input_ids == peer(TEXTS).input_ids
    peer.pad_token = peer.pad_token or peer.eos_token
    for rows, most in [(TEXTS, None), (TEXTS, 17), (PAIRS, 18)]:
        expected = peer(rows, padding=True, truncation=True, max_length=most, return_token_type_ids=True)
        encodings = text.encode(tokenizer, files, rows, None, most)
        assert {name: rows.tolist() for name, rows in text.padded(tokenizer, files, encodings).items()} == expected.data
        for ours, theirs in zip(encodings, expected.encodings, strict=True):
            assert ours.offsets == [span for span, on in zip(theirs.offsets, theirs.attention_mask, strict=True) if on]
            assert [part for part in theirs.sequence_ids if part is not None] == [
                part for part in ours.sequence_ids if part is not None
            ]
            assert tokenizer.decode(ours.ids) == peer.backend_tokenizer.decode(ours.ids)


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("dslim/bert-base-NER", {}),
        ("dslim/bert-base-NER", TOKENS | options(strip_accents=True, tokenize_chinese_chars=False, max_len=20)),
        ("distilbert/distilbert-base-uncased", options(do_lower_case=False, truncation_side="left")),
        ("sentence-transformers/all-MiniLM-L6-v2", {}),
        ("cross-encoder/ms-marco-MiniLM-L6-v2", options(split_special_tokens=True, padding_side="left")),
        ("FacebookAI/roberta-base", {}),
        ("FacebookAI/roberta-base", {"tokenizer.json": None} | options(add_prefix_space=True)),
        ("FacebookAI/xlm-roberta-base", {}),
        ("openai-community/gpt2", options(add_bos_token=True, pad_token="<new>", additional_special_tokens=["<New>"])),
        ("openai-community/gpt2", {"tokenizer.json": None} | TOKENS | options(add_bos_token=True)),
        ("openai-community/gpt2", {"config.json": {"model_type": "qwen2"}} | options(tokenizer_class="LlamaTokenizer")),
        ("HuggingFaceTB/SmolLM2-135M-Instruct", {}),
        ("HuggingFaceTB/SmolLM2-135M-Instruct", options(tokenizer_class="LlamaTokenizerFast")),
        ("google/flan-t5-small", {}),
        ("openai/whisper-tiny", {}),
        ("openai/whisper-tiny", {"tokenizer.json": None} | options(language="fr", task="translate")),
    ],
)
def test_tokenizers_of_checkpoints(name, changes, tmp_path):
    check_tokenizer(changed(fetched(name), changes), tmp_path)


@pytest.mark.parametrize(
    ("kind", "stated"),
    [
        ("llama", {"tokenizer_class": "LlamaTokenizer"}),
        ("llama", {"tokenizer_class": "LlamaTokenizer", "legacy": True, "add_eos_token": True}),
        ("llama", {"tokenizer_class": "LlamaTokenizer", "add_prefix_space": False, "padding_side": "right"}),
        ("llama", {"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": "</s>"}),
        ("llama", {"eos_token": "</s>"}),
        ("mistral", {"tokenizer_class": "LlamaTokenizer", "eos_token": "</s>"}),
        ("gemma2", {}),
        ("gemma3_text", {"tokenizer_class": "GemmaTokenizer", "extra_special_tokens": {"image_token": "<new>"}}),
    ],
)
def test_tokenizers_of_pieces(kind, stated, tmp_path):
    """A small one in the form that SentencePiece's models are converted to."""
    source = tokenizers.Tokenizer(tokenizers.models.BPE(unk_token="<unk>", byte_fallback=True))
    steps = tokenizers.normalizers
    source.normalizer = steps.Sequence([steps.Prepend("▁"), steps.Replace(" ", "▁")])
    trainer = tokenizers.trainers.BpeTrainer(vocab_size=70, special_tokens=["<unk>", "<s>", "</s>"])
    source.train_from_iterator(TEXTS[:3], trainer)
    source.post_processor = tokenizers.processors.TemplateProcessing("<s> $A", "<s> $A <s>:1 $B:1", [("<s>", 1)])
    files = {"tokenizer.json": source.to_str(pretty=True).encode()}
    check_tokenizer(changed(files, {"config.json": {"model_type": kind}} | options(**stated)), tmp_path)


def pictures():
    random = np.random.default_rng(0)
    return [random.integers(0, 256, (*size, 3), "uint8") for size in [(301, 500), (333, 217), (40, 45), (224, 224)]]


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("google/vit-base-patch16-224", {}),
        ("google/vit-base-patch16-224", {"size": {"height": 30, "width": 50}, "do_normalize": False, "resample": 1}),
        ("google/vit-base-patch16-224", {"feature_extractor_type": "DeiTFeatureExtractor", "size": 251}),
        ("facebook/dinov2-small", {}),
        ("facebook/dinov2-small", {"do_resize": False, "crop_size": [99, 64], "rescale_factor": 0.5}),
        ("facebook/dinov2-small", {"do_normalize": None, "do_pad": None}),
        ("microsoft/resnet-50", {}),
        ("microsoft/resnet-50", {"size": {"shortest_edge": 384}, "do_rescale": False}),
    ],
)
def test_images(name, changes, tmp_path):
    files = changed(fetched(name), {"preprocessor_config.json": changes})
    peer = AutoImageProcessor.from_pretrained(written(files, tmp_path / "model"), backend="pil")
    expected = peer(pictures(), return_tensors="np").pixel_values
    np.testing.assert_array_equal(images.prepare(files, pictures()), expected.transpose(0, 2, 3, 1))


@pytest.mark.parametrize("mode", ["L", "LA", "P", "RGBA", "CMYK", "1"])
def test_images_of_other_modes(mode, tmp_path):
    image = Image.fromarray(np.random.default_rng(0).integers(0, 256, (50, 70, 4), "uint8"))
    image = image.convert("RGB").quantize() if mode == "P" else image.convert(mode)
    image.save(path := tmp_path / "image.tiff")
    for name, given in [("facebook/dinov2-small", image), ("microsoft/resnet-50", str(path))]:
        expected = AutoImageProcessor.from_pretrained(name, backend="pil")(given, return_tensors="np").pixel_values
        np.testing.assert_array_equal(images.prepare(fetched(name), given), expected.transpose(0, 2, 3, 1))


@pytest.mark.parametrize(("count", "bands"), [(1, 80), (50_001, 128), (480_000, 80), (700_123, 80)])
def test_speech(count, bands, tmp_path):
    peer = WhisperFeatureExtractor(feature_size=bands)
    transformers.WhisperProcessor(peer, transformers.WhisperTokenizer()).save_pretrained(tmp_path)
    speech = audio.Speech({path.name: path.read_bytes() for path in tmp_path.iterdir()})
    time = np.arange(count) / 16000
    samples = speech.samples(np.sin(900 * time**2) * 0.3 + np.random.default_rng(0).normal(0, 0.01, count))
    expected = peer(samples, sampling_rate=16000, truncation=False, return_tensors="np").input_features[0]
    np.testing.assert_allclose(speech.features(samples), expected, atol=1e-4)
