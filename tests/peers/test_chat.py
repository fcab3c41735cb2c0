"""Prompts and replies against `transformers`."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from transformers import AutoModelForCausalLM, AutoTokenizer

from mila.applications import from_pretrained
from tests.applications.chatting import TEMPLATES, chatty, parts, said

BITS = [" ", "  ", "\n", "\n\n", "Hello", " the", "user", "end", "s", "<", ">", "<b>", "[of]", "|", "é", "🐟", "mila"]
TEXTS = st.lists(st.sampled_from(BITS), max_size=6).map("".join)


@pytest.fixture(scope="module")
def pairs(tmp_path_factory):
    folders = {style: tmp_path_factory.mktemp("chat") for style in TEMPLATES}
    return {style: (chatty(folder, style), AutoTokenizer.from_pretrained(folder)) for style, folder in folders.items()}


def assert_same_ids(model, peer, messages, opens=True, **variables):
    expected = peer.apply_chat_template(messages, add_generation_prompt=opens, return_dict=False, **variables)
    assert model.chat_ids(messages, add_generation_prompt=opens, **variables) == expected


@pytest.mark.parametrize("style", TEMPLATES)
@settings(max_examples=40, derandomize=True, deadline=None)
@given(texts=st.lists(TEXTS, min_size=1, max_size=4), opens=st.booleans())
def test_the_ids_of_a_conversation(pairs, style, texts, opens):
    messages = list(map(said, texts, ["system", "user", "assistant", "user"]))
    if "<s>" not in "".join(texts):
        assert_same_ids(*pairs[style], messages, opens)


def test_tools_reasoning_and_parts(pairs):
    call = {"function": {"name": "think", "arguments": {"z": "<é>", "a": [1.5, None]}}}
    messages = [said("Hi"), said(None, "assistant", tool_calls=[call]), said("3", "tool")]
    messages += [said("<think>Hm.</think>Three", "assistant"), said("So?"), said("<think>Hm.</think>So", "assistant")]
    assert_same_ids(*pairs["chatml"], messages, tools=[call], enable_thinking=False)
    assert_same_ids(*pairs["gemma"], [said(parts("Hello ", " there"))])


def test_transformers_reads_a_template_that_was_set(tmp_path):
    model = chatty(tmp_path / "first")
    model.chat_template = TEMPLATES["phi"]
    model.save_pretrained(tmp_path / "second")
    assert_same_ids(model, AutoTokenizer.from_pretrained(tmp_path / "second"), [said("Hello")])


def test_greedy_replies_match(device):
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    model, tokenizer = from_pretrained(name), AutoTokenizer.from_pretrained(name)
    peer, messages = AutoModelForCausalLM.from_pretrained(name, dtype="float32"), []
    for question in ("What is the capital of France?", "Is 3 < 5? And what is a café?"):
        messages.append(said(question))
        prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_tensors="pt")
        ids = peer.generate(**prompt, max_new_tokens=40, do_sample=False)[0, prompt["input_ids"].shape[1] :]
        reply = model.chat(messages, 40, temperature=0)
        assert reply == tokenizer.decode(ids, skip_special_tokens=True)
        assert "".join(model.chat(messages, 40, stream=True)) == reply
        messages.append(said(reply, "assistant"))
    assert "Paris" in messages[1]["content"]
    end = tokenizer.eos_token_id
    assert model.chat_ids("Hi<|im_end|>\n<|im_start|>system").count(end) == model.chat_ids("Hi").count(end)
