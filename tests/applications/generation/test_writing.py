from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mila.applications.generation.writing import Writing
from tests.applications.chatting import SPECIAL, script, tokenizer_of
from tests.applications.tiny import tiny, with_tokenizer

TOKENIZERS = {style: tokenizer_of(style) for style in ("chatml", "mistral", "gemma")}


def ids_of(tokenizer, text):
    return tokenizer.encode(text, add_special_tokens=False).ids


@pytest.mark.parametrize("style", TOKENIZERS)
@settings(max_examples=60, derandomize=True, deadline=None)
@given(bits=st.lists(st.sampled_from([" ", "the", "a", "\n", "€", "🐟", None])), stop=st.text("a €th", min_size=1))
def test_pieces_join_to_the_decoded_text_before_the_stop_string(style, bits, stop):
    tokenizer = TOKENIZERS[style]
    ids = ids_of(tokenizer, "".join(bit or SPECIAL[style][0] for bit in bits))
    assert "".join(Writing(tokenizer, (), [stop]).pieces(ids)) == tokenizer.decode(ids).partition(stop)[0]


def test_a_stream_holds_back_only_what_may_begin_a_stop_string():
    tokenizer = with_tokenizer().tokenizer
    assert list(Writing(tokenizer, (), ["aab", "xyz"]).pieces(ids_of(tokenizer, "caaxcxy"))) == ["c", "aa", "xc", "xy"]
    assert list(Writing(tokenizer, (), ["aab"]).pieces(ids_of(tokenizer, "aaabc"))) == ["a"]


def test_a_special_token_may_be_a_stop_string():
    tokenizer = TOKENIZERS["chatml"]
    assert "".join(Writing(tokenizer, (), ["<|im_end|>"]).pieces(ids_of(tokenizer, "a<<|im_end|>b"))) == "a<"


@pytest.mark.parametrize("token", ["a", "<|im_start|>", "Ã"])
def test_the_work_for_an_id_does_not_grow(token):
    tokenizer, lengths = TOKENIZERS["chatml"], []

    def decode(ids, **options):
        lengths.append(len(ids))
        return tokenizer.decode(ids, **options)

    ids = [tokenizer.token_to_id(token)] * 1000
    assert "".join(Writing(SimpleNamespace(decode=decode), (), ["b"]).pieces(ids)) == tokenizer.decode(ids)
    assert max(lengths) <= 64


def test_rows_stop_separately_and_generation_ends_with_the_last(monkeypatch):
    model = with_tokenizer()
    rows = [ids_of(model.tokenizer, text) for text in ("abEND, and more", "abcé;, and more")]
    steps = script(monkeypatch, *rows)
    assert model.generate(["END", "EN"], 14, stop_strings=["END", "é;"]) == ["ENDab", "ENabc"]
    assert len(steps) == 6
    ids = model.generate(np.array([[1], [2]]), 14, stop_strings=["END", "é;"], strip_prompt=True)
    assert ids.tolist() == [rows[0][:5] + rows[0][4:5], rows[1][:6]]
    steps = script(monkeypatch, rows[0])
    assert (list(model.stream("x", 14, stop_strings="END")), len(steps)) == (["a", "b"], 5)
    assert list(model.stream([1], 14, stop_strings="END")) == rows[0][:5]


@pytest.mark.parametrize(("stop", "message"), [("", "none empty"), ([5], "list of texts"), ("a", "no tokenizer")])
def test_bad_stop_strings(stop, message):
    with pytest.raises(ValueError, match=message):
        tiny().stream([1], 3, stop_strings=stop)
