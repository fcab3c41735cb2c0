"""`.keras`: a zip of two JSON files, a weights file and assets."""

import json
import os
import shutil
import time
import zipfile
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from mila import atomic
from mila.interrupts import uninterrupted
from mila.saving import configs, limits, places
from mila.saving.configs import Config

SIGNATURE = b"PK"
_CONFIG, _METADATA, _WEIGHTS = "config.json", "metadata.json", "model.weights.h5"


@dataclass
class Contents:
    keras_version: str
    config: Config
    weights: IO[bytes]
    assets: Mapping[str, bytes]


@contextmanager
def writing(stream: IO[bytes], config: Config, assets: Mapping[str, bytes]) -> Iterator[IO[bytes]]:
    """Gives the member for the weights."""
    with zipfile.ZipFile(stream, "w") as archive:
        for name, content in _members(config, assets).items():
            archive.writestr(name, content)
        with archive.open(_WEIGHTS, "w", force_zip64=True) as member:
            yield member


@contextmanager
def writing_folder(path: Path, config: Config, assets: Mapping[str, bytes]) -> Iterator[IO[bytes]]:
    """Gives the file for the weights. All files are written before the first takes its name. Others there stay."""
    with uninterrupted(), ExitStack() as stack:
        (path / "assets").mkdir(parents=True, exist_ok=True)
        for name, content in _members(config, assets, assets=list(assets)).items():
            stream = stack.enter_context(atomic.replacing(path / name))
            stream.write(content)
            stream.flush()
        yield stack.enter_context(atomic.replacing(path / _WEIGHTS))


def _members(config: Config, assets: Mapping[str, bytes], /, **notes: object) -> dict[str, bytes]:
    metadata = {"keras_version": configs.KERAS_VERSION, "date_saved": time.strftime("%Y-%m-%d@%H:%M:%S"), **notes}
    texts = {_METADATA: json.dumps(metadata).encode(), _CONFIG: json.dumps(config).encode()}
    return texts | {f"assets/{name}": content for name, content in assets.items()}


@contextmanager
def reading_zip(stream: IO[bytes]) -> Iterator[Contents]:
    """HDF5 needs to seek, so the weights are unpacked first, which also tests their CRC."""
    try:
        archive = zipfile.ZipFile(stream)
    except zipfile.BadZipFile:
        raise ValueError("It is a truncated or damaged zip archive.") from None
    with archive, places.scratch() as weights:
        limits.check_expansion(sum(member.file_size for member in archive.infolist()), stream.seek(0, os.SEEK_END))
        members = _members_beside_config(archive)
        _require_members(members)
        with archive.open(members[_WEIGHTS]) as member:
            shutil.copyfileobj(member, weights, limits.MIB)
        yield _contents(members, lambda name: archive.read(members[name]), weights)


def _members_beside_config(archive: zipfile.ZipFile) -> dict[str, zipfile.ZipInfo]:
    """By their paths from the config's folder. A zip that was made again may have one, and on Windows backslashes."""
    members = {member.filename.replace("\\", "/"): member for member in archive.infolist()}
    config = min((name for name in members if name.rpartition("/")[2] == _CONFIG), key=len, default="")
    folder = config.removesuffix(_CONFIG)
    files = (name for name in members if name.startswith(folder) and not name.endswith("/"))
    return {name.removeprefix(folder): members[name] for name in files}


@contextmanager
def reading_folder(path: Path) -> Iterator[Contents]:
    """An archive that is unzipped, as Keras writes it for the Hugging Face Hub."""
    files = [*path.iterdir(), *(path / "assets").rglob("*")]
    names = [file.relative_to(path).as_posix() for file in files if file.is_file()]
    if "saved_model.pb" in names:
        raise ValueError("It is a TensorFlow SavedModel. Open it with Keras 2, and save it as `.h5`.")
    _require_members(names)
    with (path / _WEIGHTS).open("rb") as weights:
        yield _contents(names, lambda name: (path / name).read_bytes(), weights)


def _require_members(names: Collection[str], wanted: Collection[str] = (_CONFIG, _WEIGHTS)) -> None:
    if missing := sorted(set(wanted) - set(names)):
        raise ValueError(f"It is not a Keras model, or an incomplete one: it has no {' and no '.join(missing)}.")


def _contents(names: Collection[str], read: Callable[[str], bytes], weights: IO[bytes]) -> Contents:
    metadata = configs.parse(read(_METADATA)) if _METADATA in names else {}
    if "assets" in metadata:  # A folder may also hold those of an earlier save.
        wanted = [f"assets/{name}" for name in metadata["assets"]]
        _require_members(names, wanted)
    else:
        wanted = [name for name in names if name.startswith("assets/")]
    assets = {name.removeprefix("assets/").replace("\\", "/"): read(name) for name in wanted}
    return Contents(metadata.get("keras_version", "3"), configs.parse(read(_CONFIG)), weights, assets)
