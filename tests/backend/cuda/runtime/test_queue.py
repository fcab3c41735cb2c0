from unittest import mock

import pytest

from mila.backend import get_context


@pytest.mark.parametrize("device", ["cuda"], indirect=True)
def test_new_lane_has_clear_counters_in_memory_that_earlier_work_still_writes(device):
    """The pool hands out freed memory at once. With stale counters, a sum over several blocks is never finished."""
    from mila.backend.cuda.runtime.queue import Lane

    context = get_context()
    freed = context.allocate(context.queue.main.counters)
    source = """__global__ void write_late(unsigned* out) {
        for (long long start = clock64(); clock64() - start < 200000000;) {}
        out[threadIdx.x] = 7;
    }"""
    context.compiled(source, "write_late")(1, 32, freed)
    with mock.patch.object(context, "allocate", return_value=freed):
        lane = Lane(context)
    lane.stream.synchronize()
    assert not context.read(lane.counters).any()
