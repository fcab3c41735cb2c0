"""The logs as a table in a file."""

import codecs
import csv
import io
import os
from pathlib import Path
from typing import Any

import numpy as np

from mila import atomic
from mila.callbacks.callback import Logs, Reporter
from mila.saving import places

_MISSING = "NA"


class CSVLogger(Reporter):
    """Writes a row of logs for each epoch, and adds a column for each new name in them.

    Of an existing file it keeps the epochs before the run's first, or with `append` all rows.
    """

    remembered = ("_rows",)

    def __init__(self, filename: str | os.PathLike[str], separator: str = ",", append: bool = False) -> None:
        if not isinstance(separator, str) or len(separator) != 1:
            raise ValueError(f"CSVLogger needs `separator` to be one character, but got separator={separator!r}.")
        places.local_path(filename)
        self.filename = os.path.expanduser(filename)
        self.sep = separator
        self.append = append
        self.keys: list[str] | None = None
        self._rows = 0
        """How many rows the file should have. A resumed run drops those that came after its backup."""

    def on_train_begin(self, logs: Logs | None = None) -> None:
        path = Path(self.filename)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
        self.keys = None
        self._rows = len(self._read()[1]) if self.append else 0

    def on_epoch_begin(self, epoch: int, logs: Logs | None = None) -> None:
        if self.keys is None and epoch:
            self._read()  # Refuses a file that cannot be continued before the epoch is spent.

    def on_epoch_end(self, epoch: int, logs: Logs | None = None) -> None:
        row = {_cell(name): _cell(value) for name, value in {**(logs or {}), "epoch": epoch}.items()}
        if self.keys is None:
            self._start(epoch, logs or {})
        assert self.keys is not None
        if new := sorted(row.keys() - set(self.keys)):
            self._rewrite(*self._read(), new)
        with open(self.filename, "ab") as file:
            file.write(self._encoded([[row.get(name, _MISSING) for name in self.keys]]))
        self._rows += 1

    def _start(self, epoch: int, logs: Logs) -> None:
        """Leaves in the file only what this run continues."""
        self.keys, rows = self._read() if self.append or epoch else ([], [])
        if self.append:
            kept = rows[: self._rows]
        else:
            place = self.keys.index("epoch") if rows else 0
            kept = [row for row in rows if not _is_at_least(row[place], epoch)]
        self._rows = len(kept)
        if not kept and not (self.append and self.keys):
            self.keys = ["epoch", *map(_cell, _columns(logs))]
            Path(self.filename).write_bytes(self._encoded([self.keys]))
        elif kept != rows or not Path(self.filename).read_bytes().endswith(b"\n"):
            self._rewrite(self.keys, kept, [])

    def _read(self) -> tuple[list[str], list[list[str]]]:
        """The names of the columns, and the rows, each with a cell for every column."""
        text = Path(self.filename).read_bytes().decode("utf-8-sig", "surrogateescape")
        try:
            reader = csv.reader(io.StringIO(text, newline=""), delimiter=self.sep)
            lines = [line for line in reader if "".join(line).strip()]
        except csv.Error:
            lines = [[text]]
        keys = [name.strip() for name in lines[0]] if lines else []
        if keys and "epoch" not in keys:
            raise ValueError(
                f"CSVLogger cannot append to '{self.filename}': its first row, {keys!r:.80}, has no column 'epoch'. "
                f"Save it as UTF-8 with the separator {self.sep!r}, or log to a new file."
            )
        return keys, [line + [_MISSING] * (len(keys) - len(line)) for line in lines[1:]]

    def _rewrite(self, keys: list[str], rows: list[list[str]], new: list[str]) -> None:
        path, self.keys = Path(self.filename), keys + new
        mark = codecs.BOM_UTF8 if path.read_bytes().startswith(codecs.BOM_UTF8) else b""
        widened = [row[: len(keys)] + [_MISSING] * len(new) + row[len(keys) :] for row in rows]
        with atomic.replacing(path) as file:
            file.write(mark + self._encoded([self.keys, *widened]))

    def _encoded(self, rows: list[list[Any]]) -> bytes:
        text = io.StringIO()
        csv.writer(text, delimiter=self.sep).writerows(rows)
        return text.getvalue().encode("utf-8", "surrogateescape")


def _columns(logs: Logs) -> list[str]:
    """Validation may start in a later epoch, so its columns are always there."""
    names = sorted(logs.keys() - {"epoch"})
    return names if any(name.startswith("val_") for name in names) else [*names, *(f"val_{name}" for name in names)]


def _is_at_least(cell: str, epoch: int) -> bool:
    try:
        return float(cell) >= epoch
    except ValueError:
        return False


def _cell(value: Any) -> Any:
    if isinstance(value, str):
        return f"'{value}" if value.startswith(("=", "+", "-", "@")) else value  # Spreadsheets would run it.
    return np.asarray(value).tolist()
