"""Files that layers keep beside their weights, such as vocabularies. Here they are bytes by path."""

import tempfile
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path, PurePosixPath

from mila.layers import Layer
from mila.saving.state import paths
from mila.saving.state.paths import Owners
from mila.saving.state.restoration import Restoration


def collect(owners: Owners) -> dict[str, bytes]:
    assets = {}
    for path, owner in owners.items():
        if hasattr(owner, "save_assets"):
            with tempfile.TemporaryDirectory() as folder:
                owner.save_assets(folder)
                for file in filter(Path.is_file, sorted(Path(folder).rglob("*"))):
                    assets[paths.join(path, file.relative_to(folder).as_posix())] = file.read_bytes()
    _check_names(assets)
    return assets


def _check_names(assets: Mapping[str, bytes]) -> None:
    for name in assets:
        if name.startswith("/") or ":" in name or "\\" in name or ".." in name.split("/"):
            raise ValueError(f"The asset {name!r} points outside its folder, or would on Windows. Rename it.")


def read(assets: Mapping[str, bytes], owners: Owners, restoration: Restoration) -> None:
    _check_names(assets)
    for path, owner in owners.items():
        if isinstance(owner, Layer) and hasattr(owner, "load_assets"):
            inside = [name for name in map(PurePosixPath, assets) if name.is_relative_to(path)]
            if files := {name.relative_to(path): assets[str(name)] for name in inside}:
                restoration.call(owner, partial(_hand_over, owner.load_assets, files))


def _hand_over(load_assets: Callable[[str], object], files: Mapping[PurePosixPath, bytes]) -> None:
    """The layer may keep a file open, which Windows then cannot delete."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        for name, content in files.items():
            Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
            Path(folder, name).write_bytes(content)
        load_assets(folder)
