"""A checkpoint's small files, which a model keeps and writes back when it is saved."""

import json
from collections.abc import Mapping
from typing import Any, TypeAlias

Files: TypeAlias = Mapping[str, bytes]
"""By their names, relative to the checkpoint's folder."""

PROCESSOR_FILES = ("preprocessor_config.json", "processor_config.json")


def damaged(name: str, reason: object) -> ValueError:
    return ValueError(f"The checkpoint's {name} is damaged: {str(reason).rstrip('.')}. Repair it, or fetch it again.")


def parsed(files: Files, name: str) -> Any:
    try:
        return json.loads(files[name])
    except (ValueError, RecursionError) as error:
        raise damaged(name, error) from None


def settings(files: Files, name: str) -> dict[str, Any]:
    """The JSON object in a file, which is empty if there is no such file."""
    found = parsed(files, name) if name in files else {}
    if not isinstance(found, dict):
        raise damaged(name, "it holds no JSON object")
    return found


def processor_settings(files: Files, *parts: str) -> dict[str, Any]:
    """Those of an image processor or feature extractor, which are one of a whole processor's `parts` or stand alone."""
    alone, whole = PROCESSOR_FILES
    nested = settings(files, whole)
    found = next((nested[part] for part in parts if isinstance(nested.get(part), dict)), None) or settings(files, alone)
    if not found:
        raise ValueError(f"The checkpoint has no {alone} to say how inputs are prepared. Add its base model's.")
    return found
