"""The root group `mila`, with all that Keras has no place for. docs/saving.md defines it."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from mila.saving import configs
from mila.saving.configs import Config, Route
from mila.saving.hdf5 import Group, Reader, Writer, text
from mila.version import __version__

FORMAT_VERSION = 1


@dataclass
class Manifest:
    """Weights are given by their places in `model.weights`, and layers and optimizers by their attribute paths."""

    arguments: list[tuple[Route, Config]] = field(default_factory=list)
    frozen: list[int] = field(default_factory=list)
    orders: dict[str, list[int]] = field(default_factory=dict)
    optimizers: dict[str, Config] = field(default_factory=dict)
    seeds: dict[str, list[int]] = field(default_factory=dict)
    random_state: Config | None = None
    progress: Any = None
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
    writer.put(group, "manifest", np.frombuffer(json.dumps(asdict(manifest)).encode(), "uint8"))


def read_manifest(reader: Reader) -> Manifest | None:
    """None for a file of Keras's. Entries that a later release adds without raising the version are ignored."""
    group = reader.root.get("mila")
    if group is None or "format_version" not in group.attrs:
        return None
    if group.attrs["format_version"] > FORMAT_VERSION:
        raise ValueError(
            f"It has format version {group.attrs['format_version']}, from mila {text(group.attrs.get('mila_version'))}"
            f", but mila {__version__} reads up to version {FORMAT_VERSION}. Upgrade mila."
        )
    entries = configs.parse(reader.array(group["manifest"]).tobytes())
    manifest = Manifest(**{name: entries[name] for name in vars(Manifest()) if name in entries})
    reader.checksums = manifest.checksums
    return manifest


def read_assets(reader: Reader) -> dict[str, bytes]:
    group, names = section(reader, "assets"), list[str]()
    if group is not None:
        group.visit(names.append)
    return {name: reader.array(group[name]).tobytes() for name in names if hasattr(group[name], "shape")}
