"""`.weights.json`: one weights file cut into shards, and an index that says which of them hold each group."""

import io
import json
import re
import secrets
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path, PureWindowsPath

from mila import atomic
from mila.interrupts import uninterrupted
from mila.saving import configs
from mila.saving.containers import hdf5
from mila.saving.containers.hdf5 import Array, Group, Reader, Writer

SUFFIX = ".weights.json"
_SAVE = "mila_save"
"""An attribute of each shard, which tells those of one save from those of another."""


class _Cutter(Writer):
    """Groups are made in `root`, which holds no arrays. Each shard goes to the disk when it is full."""

    def __init__(self, root: Group, index: Path, limit: float) -> None:
        super().__init__(root)
        self._index, self._limit, self._save = index, limit, secrets.token_hex(4)
        self._stored: set[tuple[str, str]] = set()
        self._shard: Group = None
        self._filled = self.total = 0
        self.open_shard = ExitStack()
        self.drafts: list[Path] = []
        self.holders: dict[str, list[int]] = {}
        """By group: the numbers of the shards that have its arrays."""

    def _create(self, group: Group, name: str, array: Array) -> None:
        if (group.name, name) in self._stored:
            return
        self._stored.add((group.name, name))
        if self._shard is None or (self._filled and self._filled + array.nbytes > self._limit):
            self._begin_shard()
        self._filled += array.nbytes
        self.total += array.nbytes
        number, holders = len(self.drafts) - 1, self.holders.setdefault(group.name, [])
        if number not in holders:
            holders.append(number)
        super()._create(self._mirror(group), name, array)

    def _begin_shard(self) -> None:
        self.open_shard.close()
        self.drafts.append(_shard_path(self._index, len(self.drafts), f".{self._save}"))
        stream = self.open_shard.enter_context(atomic.replacing(self.drafts[-1]))
        self._shard, self._filled = self.open_shard.enter_context(hdf5.writing(stream)).root, 0
        self._shard.attrs[_SAVE] = self._save

    def _mirror(self, group: Group) -> Group:
        copy = self._shard.require_group(group.name)
        copy.attrs.update(group.attrs)
        return copy

    def keep_empty_groups(self) -> None:
        """They say where the layers without weights were."""
        for name in hdf5.paths_in(self.root):
            if not len(group := self.root[name]) and group.name not in self.holders:
                self._mirror(group)


@contextmanager
def writing(index: Path, limit: float, overwrite: bool) -> Iterator[Writer]:
    """`limit` is in bytes. At every moment, the index names the whole shards of one save.

    So the new shards first have names of their own, and take Keras's only when the index no longer uses those.
    """
    atomic.require_writable(index)
    with uninterrupted(), hdf5.new_file(io.BytesIO()) as root:
        cutter, earlier = _Cutter(root, index, limit), _own_shards(index)
        try:
            with cutter.open_shard:
                yield cutter
                cutter.keep_empty_groups()
            finals = [_shard_path(index, number) for number in range(len(cutter.drafts))]
            for final in finals:
                _require_free(final, final in earlier, overwrite)
            _write_index(index, cutter, cutter.drafts)
        except BaseException:
            _delete(set(cutter.drafts) - _own_shards(index))
            raise
        for draft, final in zip(cutter.drafts, finals, strict=True):
            atomic.duplicate(draft, final)
        _write_index(index, cutter, finals)
        _delete({*earlier, *cutter.drafts} - set(finals))


def _stem(index: Path) -> str:
    return index.stem.replace(".weights", "")


def _shard_path(index: Path, number: int, tag: str = "") -> Path:
    return index.with_name(f"{_stem(index)}_{number:05}{tag}.weights.h5")


def _own_shards(index: Path) -> set[Path]:
    """Those that an earlier save to this index made. A copied index names another's."""
    pattern = re.escape(_stem(index)) + r"_\d{5,}(\.[0-9a-f]{8})?\.weights\.h5"
    with suppress(OSError, ValueError):
        return {index.with_name(name) for name in _listed(index) if re.fullmatch(pattern, name)}
    return set()


def _require_free(path: Path, is_listed: bool, overwrite: bool) -> None:
    atomic.require_writable(path)
    if path.exists() and not (overwrite and (is_listed or _is_shard(path))):
        raise FileExistsError(f"A shard would replace '{path}'. Move that file away, or choose another name.")


def _is_shard(path: Path) -> bool:
    with suppress(ValueError), path.open("rb") as stream, hdf5.reading(stream) as reader:
        return _SAVE in reader.root.attrs
    return False


def _write_index(index: Path, cutter: _Cutter, shards: list[Path]) -> None:
    listed = {group: [shards[number].name for number in numbers] for group, numbers in cutter.holders.items()}
    weight_map = {group: names if len(names) > 1 else names[0] for group, names in listed.items()}
    content = {"metadata": {"total_size": cutter.total}, "weight_map": weight_map}
    with atomic.replacing(index) as stream:
        stream.write(json.dumps(content, indent=4).encode())


def _delete(paths: set[Path]) -> None:
    for path in paths:
        path.unlink(missing_ok=True)


def _listed(index: Path) -> dict[str, list[str]]:
    """The groups in each shard, by its name."""
    weight_map = configs.parse(index.read_bytes()).get("weight_map")
    if not isinstance(weight_map, dict):
        raise ValueError("It is JSON without a `weight_map`, so it is not the index of sharded weights.")
    groups: dict[str, list[str]] = {}
    for group, names in weight_map.items():
        for name in names if isinstance(names, list) else [names]:
            if not isinstance(name, str) or name == ".." or PureWindowsPath(name).name != name:
                raise ValueError(f"It names the shard {name!r:.80}. A shard must be a file in the index's own folder.")
            groups.setdefault(name, []).append(group)
    return groups


@contextmanager
def reading(index: Path) -> Iterator[Reader]:
    """Reads the shards as one file."""
    with ExitStack() as stack:
        parts = []
        for name, groups in _listed(index).items():
            if not (path := index.parent / name).is_file():
                raise ValueError(f"Its shard '{name}' is missing. Put all the files that it names beside it.")
            try:
                parts.append(stack.enter_context(hdf5.reading(stack.enter_context(path.open("rb")))))
            except ValueError as error:
                raise ValueError(f"Its shard '{name}' cannot be read. {error}") from None
            if absent := [group for group in groups if group not in parts[-1].root]:
                raise ValueError(f"Its shard '{name}' lacks {absent[0]!r:.80}, so it is from another save.")
        if len({part.root.attrs.get(_SAVE) for part in parts}) > 1:
            raise ValueError("Its shards are from different saves. Copy them all again.")
        yield Reader.joining(parts)
