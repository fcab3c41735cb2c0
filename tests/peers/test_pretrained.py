"""Real checkpoints against `transformers`. These tests download about 1.2 GB from the Hugging Face Hub."""

import numpy as np
import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from mila.applications import GPT2, Llama

PROMPT = "The naïve keeper of the lighthouse counted 1,204 ships, and then"


@pytest.mark.parametrize(
    ("cls", "name"),
    [(GPT2, "openai-community/gpt2"), (GPT2, "distilbert/distilgpt2"), (Llama, "HuggingFaceTB/SmolLM2-135M-Instruct")],
)
def test_logits_and_greedy_text_match(cls, name, device):
    model = cls.from_pretrained(name)
    peer, tokenizer = AutoModelForCausalLM.from_pretrained(name, dtype="float32"), AutoTokenizer.from_pretrained(name)
    prompt = tokenizer(PROMPT, return_tensors="pt")
    ids = peer.generate(**prompt, max_new_tokens=50, do_sample=False)
    assert ids.shape[1] == prompt.input_ids.shape[1] + 50
    with torch.no_grad():
        expected = peer(ids).logits.numpy()

    error = np.abs(model.predict(ids.numpy(), verbose=0) - expected).max() / np.ptp(expected)
    print(f"{name}: logits differ by {error:.1e} of their range")
    assert error < 1e-3
    np.testing.assert_array_equal(model.generate(prompt.input_ids.numpy(), 50, temperature=0), ids)
    assert model.generate(PROMPT, 50, temperature=0) == tokenizer.decode(ids[0], clean_up_tokenization_spaces=False)
