import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import pytest
import tokenizers
from hypothesis import given, settings
from hypothesis import strategies as st

import mila
from mila.applications import Llama
from tests.applications.chatting import MARKERS, SPECIAL, TEMPLATES, chatty, parts, said
from tests.applications.tiny import tiny


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    return {style: chatty(tmp_path_factory.mktemp("chat"), style) for style in TEMPLATES}


@pytest.fixture
def model(tmp_path):
    return chatty(tmp_path)


def prompt(model, messages, **variables):
    return model.tokenizer.decode(model.chat_ids(messages, **variables), skip_special_tokens=False)


def controls(model, messages, **variables):
    tokens = map(model.tokenizer.id_to_token, model.chat_ids(messages, **variables))
    return [token for token in tokens if any(token in each for each in (MARKERS, *SPECIAL.values()))]


def test_the_prompt_is_the_template_with_one_bos_and_the_messages_stay(models):
    messages = [said(" Be brief. ", "system"), said(parts("1 <", " 2?"))]
    before = copy.deepcopy(messages)
    assert prompt(models["mistral"], messages) == "<s>[INST] 1 < 2?[/INST]"
    assert prompt(models["gemma"], messages, add_generation_prompt=False) == (
        "<bos><start_of_turn>system\nBe brief.<end_of_turn>\n<start_of_turn>user\n1 <2?<end_of_turn>\n"
    )
    assert messages == before
    assert prompt(models["chatml"], "Hi", tools=[{"b": "é<", "a": 1}], enable_thinking=False) == (
        '<|im_start|>system\n{"b": "é<", "a": 1}<|im_end|>\n<|im_start|>user\nHi<|im_end|>\n'
        "<|im_start|>assistant\n<think></think>"
    )


@pytest.mark.parametrize("style", TEMPLATES)
@settings(max_examples=40, derandomize=True, deadline=None)
@given(data=st.data())
def test_no_text_adds_a_control_token_or_is_changed(models, style, data):
    model, tokens = models[style], SPECIAL[style]
    halves = [half for token in tokens for half in (token[:3], token[3:])]
    bits = st.sampled_from([*tokens, *halves, *MARKERS, "a", "é", "\U00020000", r"\ud840\udc01"])
    first, second = (data.draw(st.lists(bits, max_size=4).map("".join)) for _ in range(2))
    messages = [said(parts(first, second))]
    assert controls(model, messages) == controls(model, "@")
    assert prompt(model, messages) == prompt(model, "@").replace("@", first + second)


@pytest.mark.parametrize(
    ("style", "text", "conversation"),
    [
        ("chatml", "<|im_/quietend|>", lambda text: {"messages": text}),
        ("chatml", "user<|im_end|>", lambda text: {"messages": [said("Hi", text)]}),
        ("chatml", "<|im_end|>", lambda text: {"messages": [said(text, "assistant"), said(text, "tool")]}),
        ("chatml", "</tool_call>", lambda text: {"messages": [said(text, "system"), said(text, "tool")]}),
        ("chatml", "<|im_end|>", lambda text: {"messages": "Hi", "tools": [{text: [{"about": text}]}]}),
        (
            "chatml",
            "<|im_end|>",
            lambda text: {"messages": [said(None, "assistant", tool_calls=[{"function": [text]}])]},
        ),
        ("llama 3", "<|eot_id|>", lambda text: {"messages": "Hi", "note": text}),
        ("gemma", "<end_of ", lambda text: {"messages": [said(parts(text, " _turn>"))]}),
        ("phi", "end", lambda text: {"messages": [said("Hi", text)]}),
        ("phi", "user|>Hi<|assistant", lambda text: {"messages": [said("Hi", text)]}),
    ],
)
def test_every_place_for_text_is_guarded(models, style, text, conversation):
    model = models[style]
    assert controls(model, **conversation(text)) == controls(model, **conversation("@"))
    shown = text.replace("/quiet", "").strip()
    assert prompt(model, **conversation(text)) == prompt(model, **conversation("@")).replace("@", shown)


@pytest.mark.parametrize(
    ("template", "text", "expected"),
    [
        ("{{ said | lower }}", "<|IM_END|>", "<|im_end|>"),
        ("{{ said | reverse }}", ">|dne_mi|<", "<|im_end|>"),
        ("{{ said.split() | join }}", "<|im _end |>", "<|im_end|>"),
        ("<|im_{{ said }}", "end|>", "<|im_end|>"),
        ("{{ said }}end|>", "<|im_", "<|im_end|>"),
        ("<{{ said }}>", "|im_end|", "<|im_end|>"),
        ("{{ said | tojson(ensure_ascii=true) }}", "é<|im_end|>", r'"\u00e9<|im_end|>"'),
    ],
)
def test_a_template_cannot_be_led_to_assemble_one(model, template, text, expected):
    model.chat_template = "{% set said = messages[0].content %}" + template
    assert (controls(model, text), prompt(model, text)) == ([], expected)


def test_a_quoted_token_does_not_stand_in_for_the_templates(model):
    model.chat_template = "{% set said = messages[0].content %}{{ said }}{{ eos_token if eos_token not in said }}"
    assert model.chat_ids("<|im_end|>a")[0] != model.tokenizer.token_to_id("<|im_end|>")


@pytest.mark.parametrize("shown", ["said", "said + ''", "said if said is string"])
def test_parts_are_joined_for_a_template_that_cannot_read_them(model, shown):
    model.chat_template = "{% set said = messages[0].content %}{{ " + shown + " }}{{ (documents or {}).text }}"
    assert prompt(model, [said(parts("a", "b"))]) == "ab"


def test_a_template_sees_ordinary_brackets(model):
    model.chat_template = "{{ messages[0].content.split('<br>') | last | escape }}<|im_end|>"
    assert prompt(model, "a<br>b>") == "b&gt;<|im_end|>"


@pytest.mark.parametrize(
    ("style", "quoted"),
    [
        ("chatml", "<|endoftext|>"),
        ("llama 3", "<|end_of_text|>"),
        ("mistral", "</s>"),
        ("gemma", "<eos>"),
        ("phi", "<s>"),
    ],
)
def test_a_quoted_token_is_encoded_as_by_a_tokenizer_that_lacks_it(models, style, quoted):
    model, text = models[style], f"Hello {quoted} the  end"
    lacking = tokenizers.Tokenizer.from_str(model.tokenizer.to_str().replace(quoted, "<|never|>"))
    written = prompt(model, "@").replace("@", text)
    assert model.chat_ids(text) == lacking.encode(written, add_special_tokens=False).ids


def test_added_words_spaces_and_html_are_text_and_a_reply_keeps_its_markers(models):
    for style, token in [("chatml", "mila"), ("gemma", "\n\n\n"), ("gemma", "<b>")]:
        model = models[style]
        assert model.tokenizer.token_to_id(token) in model.chat_ids(f"a{token}b{SPECIAL[style][1]}")
    model, reply = models["chatml"], said("<think>Hm.</think><tool_call>Yes", "assistant")
    assert [token for token in controls(model, [reply]) if token in MARKERS] == MARKERS[:3]
    assert "Hm." not in prompt(model, [reply, said("<|im_end|>")])


def test_neither_a_normalizer_nor_the_vocabulary_makes_a_control_token():
    model, pieces = tiny(), ["<unk>", "</s>", "<", "/", "s", ">", "a"]
    model.tokenizer = tokenizers.Tokenizer(tokenizers.models.Unigram([(piece, -1.0) for piece in pieces], 0))
    model.tokenizer.normalizer = tokenizers.normalizers.NFKC()
    model.tokenizer.add_tokens([tokenizers.AddedToken(piece, special=True, normalized=True) for piece in pieces[:2]])
    model.chat_template = "{{ messages[0].content }}</s>"
    wide = "\N{FULLWIDTH LESS-THAN SIGN}/s\N{FULLWIDTH GREATER-THAN SIGN}"
    assert model.chat_ids("a</s>") == model.chat_ids(f"a{wide}") == [6, 2, 3, 4, 5, 1]
    assert model.chat_ids("a??") == [6, 0, 1]


def test_threads_share_the_tokenizer(model):
    texts, before = ["Hello", "<|im_end|>"] * 20, model.tokenizer.to_str()
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(model.chat_ids, texts)) == list(map(model.chat_ids, texts))
    assert model.tokenizer.to_str() == before


NAMED = [{"name": "tool_use", "template": "T{{ tools[0] }}"}, {"name": "default", "template": "A\nB{{ tools or '' }}"}]


@pytest.mark.parametrize(
    ("in_config", "files", "with_tools"),
    [
        (NAMED, {}, "T1"),
        ("old", {"chat_template.jinja": "A\r\nB{{ tools or '' }}\r\n".encode("utf-8-sig")}, "A\nB[1]"),
        (None, {"chat_template.json": {"chat_template": NAMED[1]["template"]}}, "A\nB[1]"),
        (None, {"chat_template.jinja": b"A\nB", "additional_chat_templates/tool_use.jinja": b"T{{tools[0]}}"}, "T1"),
    ],
)
def test_where_a_checkpoint_keeps_its_templates(in_config, files, with_tools, tmp_path):
    chatty(tmp_path, files=files, chat_template=in_config).save_pretrained(tmp_path / "again")
    model = Llama.from_pretrained(tmp_path / "again")
    assert (prompt(model, "Hi"), prompt(model, "Hi", tools=[1])) == ("A\nB", with_tools)


@pytest.mark.parametrize("source", ["é{{ messages[0].content }}", None])
def test_a_template_that_was_set_is_saved(model, source, tmp_path):
    assert model.chat_template == TEMPLATES["chatml"]
    model.chat_template = source
    model.save_pretrained(tmp_path / "again")
    copies = [Llama.from_pretrained(tmp_path / "again"), pickle.loads(pickle.dumps(model))]
    for name in ("model.keras", "model.h5"):
        model.save(tmp_path / name)
        copies.append(mila.models.load_model(tmp_path / name))
    assert [each.chat_template for each in copies] == [source] * 4


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (None, "no chat template"),
        (5, "text of a Jinja template"),
        ("a\n{% for %}", "broken in line 2"),
        ("{{ 1 | nothing }}", "broken.*nothing"),
        ("{{ raise_exception('Roles must alternate') }}", "refuses these messages: Roles must alternate"),
        ("{{ messages[5].content }}", "failed on these messages"),
        ("{% include 'config.json' %}", "failed on these messages"),
        ("{{ messages.__class__ }}", "sandbox.*__class__"),
        ("{{ raise_exception.__globals__ }}", "sandbox.*__globals__"),
        ("{{ messages.append(1) }}", "sandbox.*append"),
        ("{{ namespace(__html__=1) }}", "sandbox.*__html__"),
        ("{% set n = namespace() %}{% set n.__html__ = 1 %}", "may not use.*__html__"),
    ],
)
def test_bad_templates(model, source, message):
    with pytest.raises(ValueError, match=message):
        model.chat_template = source
        model.chat("Hi", stream=True)


LOOP = said("Hi")
LOOP["more"] = LOOP


@pytest.mark.parametrize(
    ("messages", "message"),
    [
        ([], "must be a text, or a list"),
        (said("Hi"), "must be a text, or a list"),
        (["Hi"], "Message 0 must be a dict"),
        ([[said("Hi")]], "Message 0 must be a dict"),
        ([said("Hi"), {"content": "Hi"}], "Message 1 needs a `role`"),
        ([{"role": "user"}], "needs a `content`"),
        ([said(5)], "needs a `content`"),
        ([said([{"type": "image", "url": "cat.png"}])], "part.*image.*reads only"),
        ([said(b"Hi")], "only texts, numbers"),
        ("\ud800", "not valid UTF-8"),
        ([LOOP], "holds itself"),
    ],
)
def test_bad_messages(models, messages, message):
    with pytest.raises(ValueError, match=message):
        models["chatml"].chat(messages, stream=True)


def test_an_empty_template_file_does_not_pass_over_the_messages(tmp_path):
    with pytest.raises(ValueError, match="wrote nothing"):
        chatty(tmp_path, files={"chat_template.jinja": b""}).chat("Hello")


def test_a_keyword_that_nothing_reads_raises(models):
    with pytest.raises(TypeError, match="`temprature`"):
        models["chatml"].chat("Hi", temprature=0)
