import os

import pytest

from mila.backend.cpu.runtime import cores


@pytest.mark.parametrize(
    "quota, setting, expected",
    [(None, "", 8), ("max 100000", "", 8), ("250000 100000", "", 3), ("900 100", "", 8), ("50 100", "5", 5)],
)
def test_threads_follow_affinity_quota_and_setting(quota, setting, expected, monkeypatch, tmp_path):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(8), raising=False)
    monkeypatch.setattr(cores, "_QUOTA", tmp_path / "cpu.max")
    monkeypatch.setenv("MILA_THREADS", setting)
    if quota:
        cores._QUOTA.write_text(quota + "\n")
    assert cores.usable_cores() == expected


@pytest.mark.parametrize("setting", ["0", "many", "-1"])
def test_a_senseless_thread_count_is_refused(setting, monkeypatch):
    monkeypatch.setenv("MILA_THREADS", setting)
    with pytest.raises(ValueError, match="MILA_THREADS must be a number"):
        cores.usable_cores()
