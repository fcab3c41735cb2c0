import pytest

from mila.backend import mpi


@pytest.mark.parametrize(
    ("bindings", "is_widened"),
    [([{0}], True), ([{0, 8}, {1, 9}], True), ([{0, 1, 2}, {3, 4, 5}], False), ([{n} for n in range(16)], False)],
)
def test_ranks_that_are_bound_to_one_core_each_take_up_the_idle_ones(bindings, is_widened, monkeypatch):
    taken = []
    monkeypatch.setattr("os.sched_getaffinity", lambda _: set(range(16)), raising=False)
    monkeypatch.setattr("os.sched_setaffinity", lambda _, cores: taken.append(cores), raising=False)
    mpi._take_up_idle_cores(bindings)
    assert taken == ([set(range(16))] if is_widened else [])
