import gzip
import runpy
from pathlib import Path

import numpy as np
import pytest

import mila
from tests.datasets.stand_ins import GREY, LABELS

EXAMPLE = Path(__file__).parents[2] / "examples" / "fashion_mnist.py"


def run(monkeypatch, folder):
    monkeypatch.setattr("sys.argv", [EXAMPLE.name, str(folder), "--epochs", "8"])
    runpy.run_path(str(EXAMPLE), run_name="__main__")


def test_it_learns_from_files_in_the_data_sets_format(tmp_path, monkeypatch, capsys, device):
    labels = np.arange(256, dtype="uint8") % 2
    images = np.zeros((256, 2, 392), "uint8")
    images[np.arange(256), labels] = 255
    for part in ("train", "t10k"):
        (tmp_path / f"{part}-images-idx3-ubyte.gz").write_bytes(gzip.compress(bytes(16) + images.tobytes()))
        (tmp_path / f"{part}-labels-idx1-ubyte.gz").write_bytes(gzip.compress(bytes(8) + labels.tobytes()))
    run(monkeypatch, tmp_path)
    assert capsys.readouterr().out.endswith("100.00%\n")


def test_without_a_folder_it_takes_the_data_of_mila_datasets(monkeypatch):
    monkeypatch.setattr(mila.datasets.fashion_mnist, "load_data", lambda: ((GREY, LABELS), (GREY[:2], LABELS[:2])))
    (x, _), (x_test, _) = runpy.run_path(str(EXAMPLE))["load"](None)
    assert (x.shape, x_test.shape) == ((6, 28, 28, 1), (2, 28, 28, 1))


def test_a_folder_without_the_data_is_explained(tmp_path, monkeypatch):
    with pytest.raises(SystemExit, match="dataset-fashion-mnist"):
        run(monkeypatch, tmp_path)
