import os
import re
import subprocess
import sys

import numpy as np

import mila


def report(**settings):
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": "", "MILA_DEVICE": "auto"} | settings
    return subprocess.run([sys.executable, "-m", "mila"], env=environment, capture_output=True, text=True, check=False)


def test_it_reports_versions_devices_and_the_cache(tmp_path):
    (tmp_path / "kernel").write_bytes(bytes(300_000))
    printed = report(MILA_THREADS="3", MILA_CACHE_DIR=str(tmp_path), MILA_DEVICE="cuda").stdout
    facts = dict(re.split(r"\s{2,}", line, maxsplit=1) for line in printed.splitlines())
    assert (facts["mila"], facts["numpy"]) == (mila.__version__, np.__version__)
    assert facts["cpu"].endswith("threads: 3")
    assert facts["cuda"].startswith("unusable. Cannot use cuda:0")
    assert facts["default device"].startswith("none. ")
    assert facts["kernel cache"] == f"{tmp_path}: 0.3 MB"


def test_a_bad_setting_is_named_without_a_traceback():
    result = report(MILA_THREADS="many")
    assert result.returncode == 1
    assert result.stderr.startswith("MILA_THREADS must be")


def test_check_refuses_a_device_that_it_cannot_open():
    result = subprocess.run([sys.executable, "-m", "mila", "check", "cuda:99"], capture_output=True, text=True)
    assert result.returncode == 1
    assert "cuda:99" in result.stderr and "Traceback" not in result.stderr
