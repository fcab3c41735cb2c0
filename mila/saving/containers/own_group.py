"""The root group `mila`, with all that Keras has no place for. See docs/file-format.md."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from mila.release import __version__
from mila.saving import configs
from mila.saving.configs import Config, Route
from mila.saving.containers.hdf5 import Group, Reader, Writer, paths_in, text
from mila.saving.containers.shard_files import Listing

FORMAT_VERSION = 2
JSON_KEY = "mila_format_version"
"""Where the text of `to_json`, which has no groups, states its version."""


@dataclass
class Manifest:
    """Weights are given by their places in `model.weights`, and layers and optimizers by their attribute paths."""

    arguments: list[tuple[Route, Config]] = field(default_factory=list)
    attributes: dict[str, Config] = field(default_factory=dict)
    columns: dict[str, Config] = field(default_factory=dict)
    frozen: list[int] = field(default_factory=list)
    lora: dict[str, Config] = field(default_factory=dict)
    quantized: dict[str, Config] = field(default_factory=dict)
    base_shapes: dict[str, list[list[int]]] = field(default_factory=dict)
    orders: dict[str, list[int]] = field(default_factory=dict)
    optimizers: dict[str, Config] = field(default_factory=dict)
    seeds: dict[str, list[int]] = field(default_factory=dict)
    random_state: Config | None = None
    progress: Any = None
    shards: Listing | None = None
    score: Config | None = None
    checksums: dict[str, int] = field(default_factory=dict)


def section(file: Reader | Writer, name: str) -> Group:
    """A group below `mila`. In a file that is being read, it is None if it is missing."""
    return file.root.require_group(f"mila/{name}") if isinstance(file, Writer) else file.root.get(f"mila/{name}")


def write(writer: Writer, manifest: Manifest, assets: Mapping[str, bytes]) -> None:
    """Comes last, since the manifest has the checksums of the rest."""
    for name, content in assets.items():
        writer.put(section(writer, "assets"), name, np.frombuffer(content, "uint8"))
    group = writer.root.require_group("mila")
    group.attrs.update(format_version=FORMAT_VERSION, mila_version=np.bytes_(__version__))
    manifest.checksums = writer.checksums
    writer.put(group, "manifest", np.frombuffer(json.dumps(vars(manifest)).encode(), "uint8"))


def known_version(stated: Any, release: str = "a later mila") -> int | None:
    if stated is not None and stated > FORMAT_VERSION:
        raise ValueError(
            f"It has format version {stated}, from {release}, but mila {__version__} reads up to version "
            f"{FORMAT_VERSION}. Upgrade mila."
        )
    return None if stated is None else int(stated)


def read_version(reader: Reader) -> int | None:
    """None for a file of Keras's."""
    attributes = reader.root["mila"].attrs if "mila" in reader.root else {}
    return known_version(attributes.get("format_version"), f"mila {text(attributes.get('mila_version'))}")


def read_manifest(reader: Reader) -> Manifest | None:
    """None for a file of Keras's. Entries that a later release adds without raising the version are ignored."""
    if read_version(reader) is None:
        return None
    entries = configs.parse(reader.array(reader.root["mila/manifest"]).tobytes())
    manifest = Manifest(**{name: entries[name] for name in vars(Manifest()) if name in entries})
    reader.checksums = manifest.checksums
    return manifest


def read_assets(reader: Reader) -> dict[str, bytes]:
    group = section(reader, "assets")
    return {name: reader.array(group[name]).tobytes() for name in paths_in(group) if hasattr(group[name], "shape")}
