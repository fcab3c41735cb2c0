import pytest

from mila.backend.core import cores, ranks


@pytest.mark.parametrize("sharing, setting, expected", [(1, "", 8), (3, "", 2), (9, "", 1), (3, "5", 5)])
def test_ranks_divide_the_cores_unless_a_number_is_set(sharing, setting, expected, monkeypatch):
    monkeypatch.setattr("joblib.cpu_count", lambda: 8)
    monkeypatch.setattr(ranks, "on_same_cores", sharing)
    monkeypatch.setenv("MILA_THREADS", setting)
    assert cores.usable_cores() == expected


@pytest.mark.parametrize("setting", ["0", "many", "-1"])
def test_a_senseless_thread_count_is_refused(setting, monkeypatch):
    monkeypatch.setenv("MILA_THREADS", setting)
    with pytest.raises(ValueError, match="MILA_THREADS must be a number"):
        cores.usable_cores()
