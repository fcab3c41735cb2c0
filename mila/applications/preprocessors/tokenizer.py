"""From a checkpoint's files to a tokenizer that gives the ids of transformers' `AutoTokenizer`."""

import json
import re
from typing import Any, NamedTuple, TypeAlias

from mila import checks
from mila.applications.preprocessors.files import Files, Json, damaged, decoded, json_object
from mila.applications.preprocessors.pipelines import PIPELINES, Pipeline, asked_frame, class_name
from mila.extras import require

Tokenizer: TypeAlias = Any
"""A `tokenizers.Tokenizer`."""

_FINISHED = re.compile(rb'\{"version":"1.0",.{0,500}?"added_tokens":\[(\]|\{"id":\d+,"content")')
"""How `Tokenizer.to_str` begins, and so each file that mila saves. transformers indents, or once had another order."""
_ROLES = tuple(f"{role}_token" for role in ("bos", "eos", "unk", "sep", "pad", "cls", "mask"))
_FLAGS = ("single_word", "lstrip", "rstrip", "normalized", "special")


class Description(NamedTuple):
    """What a checkpoint's files say of its tokenizer."""

    name: str
    file: Json
    """tokenizer.json, or nothing."""
    options: Json
    """tokenizer_config.json over what the other files and the class imply. A special token is its text."""
    special: list[Json]


def describe(files: Files) -> Description:
    file, options = json_object(files, "tokenizer.json"), json_object(files, "tokenizer_config.json")
    name = class_name(options, json_object(files, "config.json"), file)
    if "added_tokens_decoder" not in options:
        options |= json_object(files, "special_tokens_map.json")
    padding, truncation = file.get("padding") or {}, file.get("truncation") or {}
    pipeline = PIPELINES.get(name)
    implied = {
        "padding_side": padding.get("direction", pipeline.padding_side if pipeline else "right").lower(),
        "truncation_side": truncation.get("direction", "right").lower(),
        "pad_token": padding.get("pad_token"),
        "model_max_length": options.get("max_len"),
    }
    options = {**implied, **(pipeline.tokens if pipeline else {}), **options}
    for side in ("padding_side", "truncation_side"):
        checks.one_of("tokenizer_config.json", side, options[side], ("left", "right"))
    roles = dict.fromkeys([*_ROLES, *(key for key in options if key.endswith("_token"))])
    named = {role: _token(options[role]) for role in roles if isinstance(options.get(role), str | dict)}
    extra = options.get("extra_special_tokens") or options.get("additional_special_tokens") or []
    special = [*named.values(), *map(_token, extra.values() if isinstance(extra, dict) else extra)]
    return Description(name, file, options | {role: token["content"] for role, token in named.items()}, special)


def _token(token: str | Json) -> Json:
    return {**({"content": token} if isinstance(token, str) else token), "special": True}


def read_tokenizer(files: Files) -> Tokenizer | None:
    """It neither pads nor truncates. There is none without tokenizer.json, vocab.txt or vocab.json."""
    names = [name for name in ("tokenizer.json", "vocab.txt", "vocab.json", "merges.txt") if name in files]
    if not names:
        return None
    require("tokenizers", "text")
    try:
        description = describe(files)
        if "tokenizer.json" in files and "model" not in description.file:
            raise damaged("tokenizer.json", "it has no vocabulary")
        if _FINISHED.match(files.get("tokenizer.json", b"")):
            tokenizer = _parsed(description.file)
        else:
            tokenizer = _assembled(files, description)
    except ValueError:
        raise
    except Exception as error:  # The library raises no narrower type.
        suspects = "tokenizer.json" if "tokenizer.json" in files else " or ".join(names)
        raise damaged(f"{suspects} or tokenizer_config.json", repr(error)) from None
    tokenizer.no_padding()
    tokenizer.no_truncation()
    tokenizer.encode_special_tokens = bool(description.options.get("split_special_tokens"))
    return tokenizer


def _parsed(file: Json) -> Tokenizer:
    return require("tokenizers", "text").Tokenizer.from_str(json.dumps(file))


def _assembled(files: Files, description: Description) -> Tokenizer:
    name, file, options = description.name, description.file, description.options
    pipeline = PIPELINES.get(name)
    if pipeline and file and _kind(file["model"]) != pipeline.model:
        pipeline = None
    if options.get("fix_mistral_regex") and not pipeline and "{Lu}" not in str(file.get("pre_tokenizer")):
        raise ValueError("mila does not follow `fix_mistral_regex`. Save the tokenizer again with transformers.")
    if pipeline or not file:
        vocabulary = _vocabulary(files, description, pipeline)
        steps = PIPELINES[name].steps(options, file)
        model = vocabulary | steps.get("model", {})
        tokenizer = _parsed({"post_processor": file.get("post_processor"), **steps, "model": model})
    else:
        tokenizer = _parsed(file)
    _add_tokens(tokenizer, files, description)

    def id_of(token: str) -> int:
        if (found := tokenizer.token_to_id(token)) is None:
            raise ValueError(f"tokenizer_config.json asks for the token {token!r}, which the vocabulary lacks.")
        return int(found)

    if pipeline and pipeline.frame:
        tokenizer.post_processor = pipeline.frame(options, file, id_of)
    elif tokenizer.post_processor is None:
        tokenizer.post_processor = asked_frame(options, file, id_of)
    return tokenizer


def _kind(model: Json) -> str:
    """Old files do not state it."""
    if "type" in model:
        return str(model["type"])
    if "merges" in model:
        return "BPE"
    return "Unigram" if isinstance(model["vocab"], list) else "WordPiece"


def _vocabulary(files: Files, description: Description, pipeline: Pipeline | None) -> Json:
    """The `model` of a tokenizer.json, without its options."""
    kind = pipeline.model if pipeline else None
    if description.file:
        model = description.file["model"]
        return {"type": kind} | {key: model[key] for key in ("vocab", "merges") if key in model}
    if kind == "WordPiece" and "vocab.txt" in files:
        vocabulary = {line.rstrip(): index for index, line in enumerate(_lines(files, "vocab.txt"))}
        if description.options["unk_token"] not in vocabulary:
            raise damaged("vocab.txt", f"it lacks {description.options['unk_token']}")
        return {"type": kind, "vocab": vocabulary}
    if kind == "BPE" and "vocab.json" in files and "merges.txt" in files:
        merges = [line.strip(" ") for line in _lines(files, "merges.txt") if not line.startswith("#version")]
        return {"type": kind, "vocab": json_object(files, "vocab.json"), "merges": list(filter(None, merges))}
    raise ValueError(
        f"mila cannot make the checkpoint's `tokenizer_class`, {description.name}, from its vocabulary files. Add a "
        "tokenizer.json, or remove them and give the model ids."
    )


def _lines(files: Files, name: str) -> list[str]:
    """`splitlines` would also split at characters that may be tokens."""
    if not files[name].strip():
        raise damaged(name, "it is empty")
    return re.split(r"\r\n?|\n", decoded(files, name).rstrip("\r\n"))


def _add_tokens(tokenizer: Tokenizer, files: Files, description: Description) -> None:
    """Those with ids, in their order, and then the special ones that are still missing."""
    special = {token["content"] for token in description.special}
    if "added_tokens_decoder" in description.options:
        by_id = {int(index): token for index, token in description.options["added_tokens_decoder"].items()}
    else:
        listed = json_object(files, "added_tokens.json")
        by_id = {index: {"content": text, "special": text in special} for text, index in listed.items()}
        by_id |= {token["id"]: token for token in description.file.get("added_tokens", [])}
    tokens = {token["content"]: token for _, token in sorted(by_id.items())}
    present = {token.content for token in tokenizer.get_added_tokens_decoder().values()}
    for token in description.special:
        if token["content"] not in present:
            tokens.setdefault(token["content"], token)
    named = {description.options.get(role) for role in _ROLES}
    added = []
    for text, token in tokens.items():
        flags = {flag: token[flag] for flag in _FLAGS if flag in token}
        if text in named:
            flags["special"] = True
        added.append(require("tokenizers", "text").AddedToken(text, **flags))
    tokenizer.add_tokens(added)
