"""The steps that each of transformers' tokenizer classes puts around a vocabulary, whatever tokenizer.json says.

A step is written as it is in that file.
"""

import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeAlias

from mila.applications.preprocessors.files import Json
from mila.extras import require

Steps: TypeAlias = Callable[[Json, Json], Json]
"""From a tokenizer's options and its tokenizer.json to the parts that replace those of the file."""
Lookup: TypeAlias = Callable[[str], int]
Processor: TypeAlias = Any
Frame: TypeAlias = Callable[[Json, Json, Lookup], Processor]
"""From the same two, and the tokens' ids, to the last step, which puts special tokens around a text or a pair."""

_QWEN_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
_FROM_PIECES = [
    {"type": "Replace", "pattern": {"String": "▁"}, "content": " "},
    {"type": "ByteFallback"},
    {"type": "Fuse"},
]


def _byte_level(prefix: object = True, use_regex: bool = True) -> Json:
    return {"type": "ByteLevel", "add_prefix_space": bool(prefix), "trim_offsets": True, "use_regex": use_regex}


def _split(pattern: Json, behavior: str) -> Json:
    return {"type": "Split", "pattern": pattern, "behavior": behavior, "invert": False}


def _metaspace(scheme: str, split: bool) -> Json:
    return {"type": "Metaspace", "replacement": "▁", "prepend_scheme": scheme, "split": split}


def _bert(options: Json, file: Json) -> Json:
    return {
        "model": {
            "unk_token": options["unk_token"],
            "continuing_subword_prefix": "##",
            "max_input_chars_per_word": 100,
        },
        "normalizer": {
            "type": "BertNormalizer",
            "clean_text": True,
            "handle_chinese_chars": options.get("tokenize_chinese_chars", True),
            "strip_accents": options.get("strip_accents"),
            "lowercase": options.get("do_lower_case", True),
        },
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "decoder": {"type": "WordPiece", "prefix": "##", "cleanup": True},
    }


def _gpt2(options: Json, file: Json) -> Json:
    return {"pre_tokenizer": _byte_level(options.get("add_prefix_space")), "decoder": _byte_level()}


def _qwen2(options: Json, file: Json) -> Json:
    parts = [_split({"Regex": _QWEN_WORDS}, "Isolated"), _byte_level(options.get("add_prefix_space"), use_regex=False)]
    return {
        "normalizer": {"type": "NFC"},
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": parts},
        "decoder": _byte_level(),
    }


def _llama(options: Json, file: Json) -> Json:
    scheme, strip = "never", []
    if options.get("add_prefix_space") is not False:
        scheme = "always" if options.get("legacy") else "first"
        strip = [{"type": "Strip", "content": " ", "start": 1, "stop": 0}]
    return {
        "model": {"fuse_unk": True, "byte_fallback": True},
        "pre_tokenizer": _metaspace(scheme, split=False),
        "decoder": {"type": "Sequence", "decoders": _FROM_PIECES + strip},
    }


def _gemma(options: Json, file: Json) -> Json:
    return {
        "model": {"fuse_unk": True, "byte_fallback": True, "unk_token": options["unk_token"]},
        "normalizer": {"type": "Replace", "pattern": {"String": " "}, "content": "▁"},
        "pre_tokenizer": _split({"String": " "}, "MergedWithPrevious"),
        "decoder": {"type": "Sequence", "decoders": _FROM_PIECES},
    }


def _unigram(file: Json, unknown: int, prefix: bool) -> Json:
    normalizer = file.get("normalizer") or {}
    tables = (step for step in normalizer.get("normalizers", [normalizer]) if step.get("type") == "Precompiled")
    spaces = _metaspace("always" if prefix else "never", split=True)
    return {
        "model": {"unk_id": unknown},
        "normalizer": next(tables, None),
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": [{"type": "WhitespaceSplit"}, spaces]},
        "decoder": spaces,
    }


def _template(single: str, pair: str) -> Frame:
    """In both, a special token may stand by the name of its option."""

    def frame(options: Json, file: Json, id_of: Lookup) -> Processor:
        def pieces(template: str) -> list[tuple[str, str]]:
            parts = (piece.partition(":") for piece in template.split())
            return [(options[name] if name.endswith("_token") else name, kind or "0") for name, _, kind in parts]

        special = [(token, id_of(token)) for token in dict(pieces(pair)) if token not in ("$A", "$B")]
        one, two = ([":".join(piece) for piece in pieces(template)] for template in (single, pair))
        return require("tokenizers.processors", "text").TemplateProcessing(one, two, special)

    return frame


def asked_frame(options: Json, file: Json, id_of: Lookup) -> Processor:
    """What the options ask for. They count only where there is no tokenizer.json."""

    def asked(role: str) -> list[str]:
        return [role] if not file and options.get(f"add_{role}") and options.get(role) else []

    before, after = asked("bos_token"), asked("eos_token")
    first = " ".join([*before, "$A", *after])
    second = " ".join(f"{piece}:1" for piece in [*before, "$B", *after])
    return _template(first, f"{first} {second}")(options, file, id_of)


def _roberta_frame(options: Json, file: Json, id_of: Lookup) -> Processor:
    last, first = ((options[role], id_of(options[role])) for role in ("sep_token", "cls_token"))
    trims, prefix = options.get("trim_offsets", True), bool(options.get("add_prefix_space"))
    return require("tokenizers.processors", "text").RobertaProcessing(last, first, trims, prefix)


def _whisper_frame(options: Json, file: Json, id_of: Lookup) -> Processor:
    language = (options.get("language") or "").lower()
    if len(language) > 3 and (saved := re.search(r"<\|([a-z]{2,3})\|>", str(file.get("post_processor")))):
        language = saved[1]  # The option may be a language's name. The file that was saved with it has the code.
    timing = None if options.get("predict_timestamps") else "notimestamps"
    prompt = " ".join(f"<|{word}|>" for word in ("startoftranscript", language, options.get("task"), timing) if word)
    return _template(f"{prompt} $A eos_token", f"{prompt} $A $B:1 eos_token:1")(options, file, id_of)


class Pipeline(NamedTuple):
    model: str
    steps: Steps
    tokens: Mapping[str, str | None]
    """The special ones, unless the options name others."""
    frame: Frame | None = None
    """None leaves it to the file."""
    padding_side: str = "right"


def _tokens(**tokens: str | None) -> dict[str, str | None]:
    return {f"{role}_token": token for role, token in tokens.items()}


_END = "<|endoftext|>"
_ROBERTA = _tokens(bos="<s>", eos="</s>", unk="<unk>", sep="</s>", pad="<pad>", cls="<s>", mask="<mask>")
_BERT = Pipeline(
    "WordPiece",
    _bert,
    _tokens(unk="[UNK]", sep="[SEP]", pad="[PAD]", cls="[CLS]", mask="[MASK]"),
    _template("cls_token $A sep_token", "cls_token $A sep_token $B:1 sep_token:1"),
)
PIPELINES = {
    "BertTokenizer": _BERT,
    "DistilBertTokenizer": _BERT,
    "ElectraTokenizer": _BERT,
    "RobertaTokenizer": Pipeline("BPE", _gpt2, _ROBERTA, _roberta_frame),
    "XLMRobertaTokenizer": Pipeline(
        "Unigram",
        lambda options, file: _unigram(file, unknown=3, prefix=options.get("add_prefix_space", True)),
        _ROBERTA,
        _template("bos_token $A eos_token", "bos_token $A eos_token eos_token $B eos_token"),
    ),
    "T5Tokenizer": Pipeline(
        "Unigram",
        lambda options, file: _unigram(file, unknown=2, prefix=True),
        _tokens(eos="</s>", unk="<unk>", pad="<pad>"),
        _template("$A eos_token", "$A eos_token $B eos_token"),
    ),
    "GPT2Tokenizer": Pipeline("BPE", _gpt2, _tokens(bos=_END, eos=_END, unk=_END, pad=None)),
    "WhisperTokenizer": Pipeline("BPE", _gpt2, _tokens(bos=_END, eos=_END, unk=_END), _whisper_frame),
    "Qwen2Tokenizer": Pipeline("BPE", _qwen2, _tokens(eos=_END, unk=_END, pad=_END)),
    "LlamaTokenizer": Pipeline("BPE", _llama, _tokens(bos="<s>", eos="</s>", unk="<unk>"), padding_side="left"),
    "GemmaTokenizer": Pipeline(
        "BPE", _gemma, _tokens(bos="<bos>", eos="<eos>", unk="<unk>", pad="<pad>", mask="<mask>"), padding_side="left"
    ),
}
_USUAL = {
    **dict.fromkeys(("bert", "distilbert"), "BertTokenizer"),
    **dict.fromkeys(("gemma", "gemma2", "gemma3", "gemma3_text"), "GemmaTokenizer"),
    "gpt2": "GPT2Tokenizer",
    "qwen3": "Qwen2Tokenizer",
    "roberta": "RobertaTokenizer",
    "t5": "T5Tokenizer",
    "whisper": "WhisperTokenizer",
    "xlm-roberta": "XLMRobertaTokenizer",
}
_ALWAYS = {"qwen2": "Qwen2Tokenizer", "mistral": "TokenizersBackend"}
"""Many checkpoints of these types name a class that does not fit their vocabulary."""


def class_name(options: Json, config: Json, file: Json) -> str:
    """The class that `AutoTokenizer` chooses. One without a pipeline takes tokenizer.json as it is."""
    kind = config.get("model_type", "")
    named = _ALWAYS.get(kind) or options.get("tokenizer_class") or config.get("tokenizer_class") or _USUAL.get(kind)
    name = str(named).removesuffix("Fast")
    reads_bytes = "ByteLevel" in str([file.get(step) for step in ("pre_tokenizer", "post_processor", "decoder")])
    return "TokenizersBackend" if not named or (name == "LlamaTokenizer" and reads_bytes) else name
