"""Real checkpoints against `transformers`. These tests download about 6 GB from the Hugging Face Hub.

spoken.ogg is five sentences about a lighthouse, as espeak-ng reads them.
"""

from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch
import transformers
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from sklearn.datasets import load_sample_images
from transformers import AutoTokenizer

import mila
from mila.applications import GPT2, Llama, from_pretrained

PROMPT = "The naïve keeper of the lighthouse counted 1,204 ships, and then"
TEXTS = [PROMPT, "Ada Lovelace wrote to Charles Babbage from London.", "No."]
SPOKEN = Path(__file__).with_name("spoken.ogg")


def assert_matches(name, got, expected):
    expected = expected.numpy() if isinstance(expected, torch.Tensor) else expected
    assert got.shape == expected.shape
    error = np.abs(got - expected).max() / np.ptp(expected)
    print(f"{name}: outputs differ by {error:.1e} of their range")
    assert error < 1e-4


def peer_of(name, kind):
    return getattr(transformers, f"AutoModel{kind}").from_pretrained(name, dtype="float32").requires_grad_(False)


@pytest.mark.parametrize(
    ("cls", "name"),
    [(GPT2, "openai-community/gpt2"), (GPT2, "distilbert/distilgpt2"), (Llama, "HuggingFaceTB/SmolLM2-135M-Instruct")],
)
def test_logits_and_greedy_text_match(cls, name, device):
    model, peer, tokenizer = (
        cls.from_pretrained(name),
        peer_of(name, "ForCausalLM"),
        AutoTokenizer.from_pretrained(name),
    )
    prompt = tokenizer(PROMPT, return_tensors="pt")
    ids = peer.generate(**prompt, max_new_tokens=50, do_sample=False)
    assert ids.shape[1] == prompt.input_ids.shape[1] + 50
    assert_matches(name, model.predict(ids.numpy(), verbose=0), peer(ids).logits)
    assert_array_equal(model.generate(prompt.input_ids.numpy(), 50, temperature=0), ids)
    assert model.generate(PROMPT, 50, temperature=0) == tokenizer.decode(ids[0], clean_up_tokenization_spaces=False)


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("google-bert/bert-base-uncased", ""),
        ("FacebookAI/roberta-base", ""),
        ("FacebookAI/xlm-roberta-base", ""),
        ("sentence-transformers/all-MiniLM-L6-v2", ""),
        ("distilbert/distilbert-base-uncased-finetuned-sst-2-english", "ForSequenceClassification"),
        ("cross-encoder/ms-marco-MiniLM-L6-v2", "ForSequenceClassification"),
        ("dslim/bert-base-NER", "ForTokenClassification"),
        ("distilbert/distilbert-base-cased-distilled-squad", "ForQuestionAnswering"),
    ],
)
def test_encoders(name, kind, device):
    model, texts = (
        from_pretrained(name),
        [("Who wrote?", text) for text in TEXTS] if "squad" in name or "cross" in name else TEXTS,
    )
    outputs = peer_of(name, kind)(**AutoTokenizer.from_pretrained(name)(texts, padding=True, return_tensors="pt"))
    expected = torch.stack(outputs[:2], -1) if "Question" in kind else outputs[0]
    assert_matches(name, model.predict(model.preprocess(texts), verbose=0), expected)


def test_sentence_vectors(device):
    name, texts = "sentence-transformers/all-MiniLM-L6-v2", [*TEXTS * 40, PROMPT * 30, ""]
    inputs = AutoTokenizer.from_pretrained(name)(
        texts[-5:], padding=True, truncation=True, max_length=256, return_tensors="pt"
    )
    sums = (peer_of(name, "")(**inputs).last_hidden_state * inputs.attention_mask[..., None]).sum(1)
    expected, model = torch.nn.functional.normalize(sums).numpy(), from_pretrained(name)
    assert_matches(f"{name}, embed", model.embed(texts), np.concatenate([np.tile(expected[:3], (40, 1)), expected[3:]]))
    assert_allclose(model.embed(texts[1]), expected[1], atol=1e-5)


def photos():
    return [Image.fromarray(array) for array in load_sample_images().images]


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("google/vit-base-patch16-224", "ForImageClassification"),
        ("facebook/dinov2-small", ""),
        ("microsoft/resnet-50", "ForImageClassification"),
    ],
)
def test_images(name, kind, device):
    model, inputs = (
        from_pretrained(name),
        transformers.AutoImageProcessor.from_pretrained(name)(photos(), return_tensors="pt"),
    )
    assert_matches(name, model.predict(model.preprocess(photos()), verbose=0), peer_of(name, kind)(**inputs)[0])


def test_timm(device):
    """microsoft/resnet-50 has the same weights under the names of `transformers`."""
    model = from_pretrained("timm/resnet50.a1_in1k")
    x = model.preprocess(photos())
    expected = peer_of("microsoft/resnet-50", "ForImageClassification")(torch.tensor(x).permute(0, 3, 1, 2)).logits
    assert_matches("timm/resnet50.a1_in1k", model.predict(x, verbose=0), expected)


@pytest.mark.parametrize("name", ["google/flan-t5-small", "google-t5/t5-small"])
def test_t5(name, device):
    model, peer, tokenizer = from_pretrained(name), peer_of(name, "ForSeq2SeqLM"), AutoTokenizer.from_pretrained(name)
    texts = [f"translate English to German: {text}" for text in (*TEXTS, PROMPT * 12)]
    inputs = tokenizer(texts, padding=True, return_tensors="pt")
    answers = tokenizer.batch_decode(
        peer.generate(**inputs, max_new_tokens=30, do_sample=False), skip_special_tokens=True
    )
    assert model.generate(texts, 30, temperature=0) == answers
    assert "".join(model.stream(texts[1], 30, temperature=0)) == answers[1]

    x, y = model.examples(texts, answers)
    expected = peer(**inputs, labels=torch.tensor(np.where(x["decoder_attention_mask"], y, -100)).long())
    real = x["decoder_attention_mask"] > 0
    assert_matches(name, model.predict(x, verbose=0)[real], expected.logits[real])
    model.compile(loss=mila.losses.SparseCategoricalCrossentropy(from_logits=True))
    assert model.evaluate(x, y, verbose=0) == pytest.approx(float(expected.loss), rel=1e-4)


def test_whisper(device):
    name = "openai/whisper-tiny"
    model, peer, processor = (
        from_pretrained(name),
        peer_of(name, "ForSpeechSeq2Seq"),
        transformers.AutoProcessor.from_pretrained(name),
    )
    clip, rate = soundfile.read(SPOKEN, dtype="float32")
    features = processor(clip, sampling_rate=rate, return_tensors="pt").input_features
    text = processor.batch_decode(peer.generate(features), skip_special_tokens=True)[0].strip()
    assert "lighthouse" in text
    assert model.transcribe(SPOKEN) == text
    french = processor.batch_decode(peer.generate(features[:1], language="fr"), skip_special_tokens=True)[0].strip()
    assert model.transcribe([clip, clip[:0]], language="French") == [french, ""]

    x, y = model.examples([clip], [text], language="en")
    processor.tokenizer.set_prefix_tokens(language="en", task="transcribe")
    assert y[0].tolist() == processor.tokenizer(text).input_ids[1:]
    assert_matches(name, model.predict(x, verbose=0), peer(features, labels=torch.tensor(y).long()).logits)

    long = np.concatenate([clip, np.zeros(3 * rate, "float32"), clip[rate * 4 :], clip])
    inputs = processor(
        long, sampling_rate=rate, return_tensors="pt", truncation=False, padding="longest", return_attention_mask=True
    )
    (segments,) = peer.generate(**inputs, return_timestamps=True, return_segments=True)["segments"]
    expected = [
        (round(float(s["start"]), 2), processor.decode(s["tokens"], skip_special_tokens=True).strip()) for s in segments
    ]
    assert len(expected) > 8
    assert [(segment.start, segment.text) for segment in model.transcribe(long, timestamps=True)] == expected
    assert model.transcribe(long) == " ".join(text for _, text in expected)
