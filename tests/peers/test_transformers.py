"""Tiny checkpoints that pass between mila and `transformers`, in both directions."""

import numpy as np
import pytest
import torch
import transformers
from numpy.testing import assert_allclose

import mila
from tests.applications.tiny import IDS, KINDS, logits, tiny, with_tokenizer


def opened(folder):
    peer, report = transformers.AutoModelForCausalLM.from_pretrained(folder, output_loading_info=True)
    assert not any(report.values())
    return peer


@pytest.mark.parametrize("kind", KINDS)
def test_there_and_back_in_shards(kind, tmp_path, device):
    model = with_tokenizer(kind, stop_tokens=[3])
    model.save_pretrained(tmp_path / "ours")
    peer = opened(tmp_path / "ours")
    assert_allclose(logits(model), peer(torch.tensor(IDS)).logits.detach(), atol=2e-4)
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path / "ours")
    assert tokenizer("A naïve 🐟").input_ids == model.tokenizer.encode("A naïve 🐟").ids

    peer.save_pretrained(tmp_path / "theirs", max_shard_size="20KB")
    assert len(list((tmp_path / "theirs").glob("*.safetensors"))) > 1
    back = type(model).from_pretrained(tmp_path / "theirs", name=model.name)
    assert back.get_config() == model.get_config()
    assert np.array_equal(logits(back), logits(model))


@pytest.mark.parametrize("kind", ["gpt2", "llama"])
def test_training_follows_pytorch(kind, tmp_path, device, without_tf32):
    model = tiny(kind, dropout=0)
    model.save_pretrained(tmp_path)
    model.compile(mila.optimizers.AdamW(3e-3, 0.1), mila.losses.SparseCategoricalCrossentropy(from_logits=True))
    peer, ids = opened(tmp_path), torch.tensor(IDS)
    optimizer = torch.optim.AdamW(peer.parameters(), 3e-3, weight_decay=0.1, eps=1e-7)
    for _ in range(10):
        loss = peer(ids, labels=ids).loss
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        model.reset_metrics()
        assert_allclose(model.train_on_batch(IDS[:, :-1], IDS[:, 1:]), loss.item(), rtol=1e-4)
