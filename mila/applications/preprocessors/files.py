"""A checkpoint's small files, which a model keeps and writes back when it is saved."""

import json
from collections.abc import Mapping
from typing import Any, TypeAlias

Json: TypeAlias = dict[str, Any]
Files: TypeAlias = Mapping[str, bytes]
"""By their names, relative to the checkpoint's folder."""

PROCESSOR_FILES = ("preprocessor_config.json", "processor_config.json")


def damaged(name: str, reason: object) -> ValueError:
    return ValueError(f"The checkpoint's {name} is damaged: {str(reason).rstrip('.')}. Repair it, or fetch it again.")


def decoded(files: Files, name: str) -> str:
    try:
        return files[name].decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise damaged(name, f"it is not UTF-8 ({error})") from None


def parsed(files: Files, name: str) -> Any:
    try:
        return json.loads(files[name])
    except (ValueError, RecursionError) as error:
        raise damaged(name, error) from None


def json_object(files: Files, name: str) -> Json:
    """It is empty if there is no such file."""
    found = parsed(files, name) if name in files else {}
    if not isinstance(found, dict):
        raise damaged(name, "it holds no JSON object")
    return found


def processor_settings(files: Files, *parts: str) -> Json:
    """Those of an image processor or feature extractor, which are one of a whole processor's `parts` or stand alone."""
    alone, whole = PROCESSOR_FILES
    nested = json_object(files, whole)
    for part in parts:
        if isinstance(nested.get(part), dict) and nested[part]:
            return dict(nested[part])
    if not (found := json_object(files, alone)):
        raise ValueError(f"The checkpoint has no {alone} to say how inputs are prepared. Add its base model's.")
    return found
