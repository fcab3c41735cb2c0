import json

import pytest

from mila.applications.generation import replies
from mila.applications.generation.sampling import Sampling
from tests.applications.chatting import chatty, said, script


def test_a_reply_continues_the_prompt_and_a_stream_joins_to_it(tmp_path, device):
    model = chatty(tmp_path)
    messages = [said("Hello"), said("Yes?", "assistant"), said("The end")]
    ids = model.generate(model.chat_ids(messages), 20, temperature=0, strip_prompt=True)
    assert model.chat(messages, 20) == model.tokenizer.decode(ids)
    drawn = model.chat(messages, 20, 2.0, seed=1)
    assert "".join(model.chat(messages, 20, 2.0, seed=1, stream=True)) == drawn != model.chat(messages, 20, 2.0, seed=2)


@pytest.mark.parametrize(
    ("style", "end"), [("llama 3", "<|eot_id|>"), ("llama 3", "<|end_of_text|>"), ("mistral", "</s>"), ("gemma", "!")]
)
def test_the_end_of_a_turn_of_a_text_or_the_configs_stops_a_reply(style, end, tmp_path, monkeypatch):
    model = chatty(tmp_path, style)
    model.stop_tokens = (model.tokenizer.token_to_id("!"),)
    script(monkeypatch, model.tokenizer.encode(f"Hello there{end} the end", add_special_tokens=False).ids)
    assert model.chat("Hi") == "Hello there"
    assert model.chat("Hi", stop_strings="o th") == "Hell"


def test_by_default_a_reply_may_fill_the_context_up_to_a_cap(tmp_path, monkeypatch):
    small, large = chatty(tmp_path / "small"), chatty(tmp_path / "large", context=100_000)
    script(monkeypatch, [small.tokenizer.token_to_id("a")] * 5000)
    assert len(small.chat("Hi")) == 128 - len(small.chat_ids("Hi"))
    assert (len(large.chat("Hi")), len(large.chat("Hi", 3000)), large.chat("Hi", 0)) == (2048, 3000, "")


def test_too_long_a_conversation_raises_with_both_lengths(tmp_path):
    model = chatty(tmp_path)
    frame = len(model.chat_ids(""))
    for length, count, message in [
        (128, None, "has 128, which leaves no room for a reply"),
        (5000, None, "has 5000,"),
        (100, 29, "has 100, which leaves no room for max_new_tokens=29"),
        (10**7, None, r"has 100\d{5} characters, which are more than 524\d{3} tokens"),
    ]:
        with pytest.raises(ValueError, match=f"context of 128 tokens.*{message}"):
            model.chat("7" * (length - frame), count, stream=True)


PUBLISHED = {"do_sample": True, "temperature": 0.6, "top_k": 20, "top_p": 0.9, "repetition_penalty": 1.1}


@pytest.mark.parametrize(
    ("published", "given", "expected"),
    [
        ({}, {}, (0, None, None, None, 1)),
        ({"temperature": 0.6, "top_k": 0}, {}, (0, None, None, None, 1)),
        ({}, {"min_p": 0.1}, (1, None, None, 0.1, 1)),
        ({}, {"temperature": 0.5}, (0.5, None, None, None, 1)),
        (PUBLISHED, {}, (0.6, 20, 0.9, None, 1.1)),
        (PUBLISHED, {"temperature": 0}, (0, 20, 0.9, None, 1.1)),
        (PUBLISHED, {"top_k": 0, "top_p": 1, "repetition_penalty": 1}, (0.6, None, 1, None, 1)),
    ],
)
def test_sampling_follows_the_checkpoint_unless_told(published, given, expected):
    unset = dict.fromkeys(["temperature", "top_k", "top_p", "min_p", "repetition_penalty"])
    found = replies.sampling({"generation_config.json": json.dumps(published).encode()}, 7, **unset | given)
    assert found == Sampling(*expected[:3], 7, *expected[3:])


@pytest.mark.parametrize("method", ["generate", "stream", "chat"])
def test_the_settings_reach_the_sampler(method, tmp_path, monkeypatch):
    model, seen = chatty(tmp_path), []
    monkeypatch.setattr(type(model), "_continued", lambda self, prompts, count, sampling: seen.append(sampling) or [])
    getattr(model, method)("Hi", 3, 0.5, 4, 0.9, 7, min_p=0.1, repetition_penalty=1.2)
    assert seen == [Sampling(0.5, 4, 0.9, 7, 0.1, 1.2)]
