"""Tiny models of text, whose weights are large enough for every one of them to matter."""

import json
import string

import numpy as np
import tokenizers
from safetensors.numpy import load_file, save_file

import mila
from mila.applications import GPT2, Llama, PretrainedEncoder

VOCABULARY, CONTEXT = 61, 40
LLAMA3 = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 32,
}
KINDS = {
    "gpt2": (GPT2, {"dropout": 0.1}),
    "gpt2 variant": (
        GPT2,
        {"use_bias": False, "approximate_gelu": False, "tie_embeddings": False, "mlp_width": 10, "epsilon": 0.01},
    ),
    "llama": (Llama, {"num_key_value_heads": 2}),
    "llama 3": (Llama, {"head_dim": 8, "rope_theta": 100.0, "rope_scaling": LLAMA3, "tie_embeddings": False}),
    "llama linear": (Llama, {"num_key_value_heads": 1, "rope_scaling": {"rope_type": "linear", "factor": 3.0}}),
}
IDS = np.random.default_rng(0).integers(VOCABULARY, size=(2, 23))


def tiny(kind="gpt2", vocabulary_size=VOCABULARY, **overrides):
    cls, arguments = KINDS[kind]
    mila.utils.set_random_seed(0)
    model = cls(vocabulary_size, CONTEXT, 24, 2, 6, **arguments | overrides)
    rng = np.random.default_rng(0)
    model.set_weights([weight + rng.normal(0, 0.3, weight.shape) for weight in model.get_weights()])
    return model


def with_tokenizer(kind="gpt2", **overrides):
    """A token is a byte, so that a character may take several."""
    alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE({byte: id for id, byte in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    model = tiny(kind, 256, **overrides)
    model.tokenizer = tokenizer
    return model


def logits(model, ids=IDS):
    return np.asarray(model.predict_on_batch(np.asarray(ids)), "float32")


def encoder(family="bert", **overrides):
    """Its tokens are "[PAD]", "[UNK]", "[CLS]", "[SEP]" and the letters."""
    mila.utils.set_random_seed(0)
    sizes = {"vocabulary_size": 30, "context_length": 16, "width": 12, "num_layers": 2, "num_heads": 3, "pad_token": 0}
    types = {} if family == "distilbert" else {"token_types": 2}
    model = PretrainedEncoder(family=family, mlp_width=8, initializer_range=0.3, **sizes | types | overrides)
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", *string.ascii_lowercase]
    model.tokenizer = tokenizers.Tokenizer(
        tokenizers.models.WordLevel({word: id for id, word in enumerate(words)}, "[UNK]")
    )
    model.tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    model.tokenizer.post_processor = tokenizers.processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
    return model


def edit_config(folder, **changes):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def edit_tensors(folder, change):
    save_file(change(load_file(folder / "model.safetensors")), folder / "model.safetensors")
