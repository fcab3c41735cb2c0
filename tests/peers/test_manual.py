"""Runs the `python` blocks of each page, in order, as one program. A fragment that cannot run is fenced as `py`."""

import os
import re
import subprocess
import sys

import pytest

from tests.test_docs import PAGES, ROOT

TAKEN_FOR_GRANTED = {"saving.md": "import mila\nmodel = mila.Sequential([mila.Input((2,)), mila.layers.Dense(1)])\n"}


def program(page):
    return "\n".join(re.findall(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE))


@pytest.mark.parametrize("page", list(filter(program, PAGES)), ids=lambda page: page.name)
def test_samples_run_without_a_warning(page, tmp_path):
    (tmp_path / "samples.py").write_text(TAKEN_FOR_GRANTED.get(page.name, "") + program(page), encoding="utf-8")
    command = [sys.executable, "-W", "error::UserWarning", "samples.py"]
    environment = os.environ | {"PYTHONPATH": str(ROOT), "MPLBACKEND": "agg"}
    result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr
