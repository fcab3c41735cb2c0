"""Runs each notebook in a fresh kernel. Their cells assert what their text claims."""

import shutil
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("*.ipynb")), ids=lambda path: path.stem)
def test_it_runs_and_draws_without_a_warning(path, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(EXAMPLES.parent))
    shutil.copy(EXAMPLES / "keras2_digits.h5", tmp_path)
    notebook = NotebookClient(nbformat.read(path, as_version=4), timeout=600).execute(cwd=str(tmp_path))
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert any("image/png" in output.get("data", {}) for output in outputs)
    assert [output.text for output in outputs if "Warning" in output.get("text", "")] == []
