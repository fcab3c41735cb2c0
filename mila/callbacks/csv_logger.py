"""The logs as a table in a file."""

import csv
import os
from pathlib import Path
from typing import Any

import numpy as np

from mila.callbacks.callback import Callback, Logs


class CSVLogger(Callback):
    """Writes a row of logs for each epoch. With `append`, it adds to an existing file, under that file's columns."""

    remembered = ("keys", "_size")
    _only_reports = True

    def __init__(self, filename: str | os.PathLike[str], separator: str = ",", append: bool = False) -> None:
        self.filename = os.fspath(filename)
        self.sep = separator
        self.append = append
        self.keys: list[str] | None = None
        self._size = 0
        """How many bytes of the file to keep. A resumed run drops the rows that came after its backup."""

    def on_train_begin(self, logs: Logs | None = None) -> None:
        path = Path(self.filename)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
        self.keys, self._size = None, 0
        if self.append and (text := path.read_text("utf-8-sig", "replace")).strip():
            header = next(csv.reader(text.strip().splitlines(), delimiter=self.sep))
            self.keys = [name.strip() for name in header]
            if "epoch" not in self.keys:
                raise ValueError(
                    f"CSVLogger cannot append to '{path}': its first row, {header!r:.80}, has no column 'epoch'. "
                    f"Save it as UTF-8 with the separator {self.sep!r}, or log to a new file."
                )
            if not text.endswith("\n"):
                with path.open("ab") as file:
                    file.write(b"\r\n")
            self._size = path.stat().st_size

    def on_epoch_end(self, epoch: int, logs: Logs | None = None) -> None:
        row = {_cell(name): _cell(value) for name, value in {**(logs or {}), "epoch": epoch}.items()}
        with open(self.filename, "a", newline="", encoding="utf-8") as file:
            file.truncate(min(self._size, file.tell()))
            writer = csv.writer(file, delimiter=self.sep)
            if self.keys is None:
                self.keys = ["epoch", *map(_cell, _columns(logs or {}))]
                writer.writerow(self.keys)
            writer.writerow(row.get(name, "NA") for name in self.keys)
        self._size = os.path.getsize(self.filename)


def _columns(logs: Logs) -> list[str]:
    """Validation may start in a later epoch, so its columns are always there."""
    names = sorted(logs.keys() - {"epoch"})
    return names if any(name.startswith("val_") for name in names) else [*names, *(f"val_{name}" for name in names)]


def _cell(value: Any) -> Any:
    if isinstance(value, str):
        return f"'{value}" if value.startswith(("=", "+", "-", "@")) else value  # Spreadsheets would run it.
    return np.asarray(value).tolist()
