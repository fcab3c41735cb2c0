import codecs
import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest

from mila.applications.preprocessors.text import encode, padded
from mila.applications.preprocessors.tokenizer import read_tokenizer

WORDS = ["[UNK]", "[PAD]", "[CLS]", "[SEP]", "[MASK]", "a", "b", "\u2028", "A", "##b"]
BERT = {"config.json": b'{"model_type": "bert"}', "vocab.txt": "\n".join(WORDS).encode() + b"\n"}
GPT2 = {
    "config.json": b'{"model_type": "gpt2"}',
    "vocab.json": json.dumps({"a": 0, "#": 1, "##": 2, "Ġ": 3, "Ġa": 4, "<|endoftext|>": 5}).encode(),
    "merges.txt": "#version: 0.2\nĠ a\n# #\n".encode(),
}


def stating(files, **options):
    return files | {"tokenizer_config.json": json.dumps(options).encode()}


def ids(files, texts, limit=None, max_length=None):
    tokenizer = read_tokenizer(files)
    return padded(tokenizer, files, encode(tokenizer, files, texts, limit, max_length))["input_ids"].tolist()


@pytest.mark.parametrize(
    ("files", "texts", "expected"),
    [
        (BERT, ["Ab", "b"], [[2, 5, 9, 3], [2, 6, 3, 1]]),
        (stating(BERT, do_lower_case=False, padding_side="left"), ["Ab", "b"], [[2, 8, 9, 3], [1, 2, 6, 3]]),
        (stating(BERT, model_max_length=3), "a b", [[2, 5, 3]]),
        (stating(BERT, max_len=3, truncation_side="left"), "a b", [[2, 6, 3]]),
        (stating(BERT, model_max_length=1e30), "a b", [[2, 5, 6, 3]]),
        (stating(BERT, model_max_length=6), [("a a a a", "b")], [[2, 5, 5, 3, 6, 3]]),
        (BERT | {"added_tokens.json": b'{"y": 11, "x": 10}'}, "x y", [[2, 10, 11, 3]]),
        (GPT2, ["a a##", ""], [[0, 4, 2], [5, 5, 5]]),
        (stating(GPT2, add_prefix_space=True, add_bos_token=True), "a", [[5, 4]]),
        (stating(GPT2, pad_token={"content": "<pad>", "__type": "AddedToken"}), ["a a", "a"], [[0, 4], [0, 6]]),
    ],
)
def test_settings_are_followed_and_survive_saving(files, texts, expected):
    assert ids(files, texts) == expected
    assert ids(files | {"tokenizer.json": read_tokenizer(files).to_str().encode()}, texts) == expected
    for end in (b"\r\n", b"\r"):
        edited = {name: codecs.BOM_UTF8 + content.replace(b"\n", end) for name, content in files.items()}
        assert ids(edited, texts) == expected


def test_only_a_tokenizer_that_mila_saved_is_taken_as_it_is():
    """The first release did not follow the settings, and saved them beside the tokenizer."""
    tokenizer, files = read_tokenizer(GPT2), stating(GPT2, add_prefix_space=True, pad_token="<pad>")
    assert ids(files | {"tokenizer.json": tokenizer.to_str().encode()}, ["a", ""]) == [[0], [5]]
    assert ids(files | {"tokenizer.json": tokenizer.to_str(pretty=True).encode()}, ["a", ""]) == [[4], [6]]


def test_there_is_no_tokenizer_without_a_vocabulary():
    assert read_tokenizer({"config.json": b'{"model_type": "t5"}', "spiece.model": b"\0"}) is None


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (stating(BERT, tokenizer_class="BertJapaneseTokenizer"), "BertJapaneseTokenizer"),
        (stating(BERT, padding_side="middle"), "padding_side"),
        (stating(BERT, model_max_length="long"), "model_max_length"),
        (stating(BERT, do_lower_case="no"), "tokenizer_config.json is damaged"),
        (BERT | {"tokenizer_config.json": b"[]"}, "tokenizer_config.json is damaged"),
        (BERT | {"tokenizer.json": b'{"model": '}, "tokenizer.json is damaged"),
        (BERT | {"tokenizer.json": b"{}"}, "tokenizer.json is damaged"),
        (BERT | {"vocab.txt": b"\xff"}, "vocab.txt is damaged"),
        (BERT | {"vocab.txt": b""}, "vocab.txt is damaged"),
        (GPT2 | {"merges.txt": b""}, "merges.txt is damaged"),
        (GPT2 | {"merges.txt": b"x y"}, "merges.txt.* is damaged"),
    ],
)
def test_files_that_cannot_be_followed_are_named(files, message):
    with pytest.raises(ValueError, match=message):
        ids(files, "a")


@pytest.mark.parametrize("kind", [tuple, iter, np.array, np.char.encode, pd.Series, pd.DataFrame])
def test_any_sequence_of_texts(kind):
    assert ids(BERT, kind(["a", "b"])) == [[2, 5, 3], [2, 6, 3]]


@pytest.mark.parametrize("kind", [list, np.array, pd.Series, pd.DataFrame])
def test_any_sequence_of_pairs(kind):
    tokenizer = read_tokenizer(BERT)
    arrays = padded(tokenizer, BERT, encode(tokenizer, BERT, kind([("a", "b")]), None), length=6)
    assert {name: (array.dtype, *array[0]) for name, array in arrays.items()} == {
        "input_ids": ("int32", 2, 5, 3, 6, 3, 1),
        "attention_mask": ("int32", 1, 1, 1, 1, 1, 0),
        "token_type_ids": ("int32", 0, 0, 0, 1, 1, 0),
    }


@pytest.mark.parametrize("item", [None, np.nan, pd.NA, 3, b"\xff", "\ud800", ("a", None), ("a", "b", "a"), {"a": 1}])
def test_a_wrong_item_is_named_by_its_row(item):
    with pytest.raises(ValueError, match=r"[Rr]ow 1 "):
        ids(BERT, ["a", item])


@pytest.mark.parametrize("texts", [None, {"text": ["a"]}, {"a", "b"}])
def test_what_is_no_sequence_is_refused(texts):
    with pytest.raises(ValueError, match="sequence of texts"):
        ids(BERT, texts)


def test_limits():
    files, tokenizer = stating(BERT, model_max_length=4), read_tokenizer(BERT)
    assert [len(ids(files, "a " * 9, *limits)[0]) for limits in [(3, None), (6, None), (6, 5)]] == [3, 4, 5]
    for max_length in (7, 2):
        with pytest.raises(ValueError, match="max_length"):
            ids(files, "a", 6, max_length)
    with pytest.raises(ValueError, match="at least 3"):
        padded(tokenizer, BERT, encode(tokenizer, BERT, "a", None), length=2)


def test_threads_share_a_tokenizer_that_stays_as_its_user_set_it():
    tokenizer, lengths = read_tokenizer(BERT), list(range(3, 40))
    tokenizer.add_tokens(["new"])
    tokenizer.enable_padding(length=64)
    tokenizer.enable_truncation(5)
    before = tokenizer.to_str()
    with ThreadPoolExecutor(4) as pool:
        rows = pool.map(lambda length: encode(tokenizer, BERT, "new " * 50, None, length)[0].ids, lengths)
    assert list(rows) == [[2, *[10] * (length - 2), 3] for length in lengths]
    assert tokenizer.to_str() == before


def test_a_pair_of_long_texts_keeps_little_of_what_is_cut_off():
    (encoding,) = encode(read_tokenizer(BERT), BERT, [("a " * 301, "b " * 300)], 8)
    assert encoding.ids == [2, 5, 5, 5, 3, 6, 6, 3]
    assert len(encoding.overflowing) < 20
