"""A sharded step without a GPU, as rank 1 of 3: its copies compile, and NCCL is told to work in place."""

from unittest import mock

import numpy as np
import pytest

import mila
from mila.backend.core import ranks
from mila.backend.cuda.operations import collectives
from mila.data.shares import Seat, cut
from mila.graph import meetings, shards
from tests.nvrtc.test_compile import dry_gpus  # noqa: F401


class SecondOfThree(ranks.Ranks):
    rank, size, is_launched = 1, 3, True


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("has_nccl", [True, False])
@pytest.mark.parametrize("mode", ["optimizer", "weights"])
def test_shards_travel(dry_gpus, monkeypatch, mode, has_nccl):  # noqa: F811
    library, world = mock.Mock(), SecondOfThree()
    world.sum_own_row, world.gather_rows = library.sum_own_row, library.gather_rows
    for name in ("groupStart", "groupEnd"):
        monkeypatch.setattr(collectives.nccl, name, getattr(library, name))
    monkeypatch.setattr(collectives, "communicator", lambda *_: library if has_nccl else None)
    monkeypatch.setattr(ranks, "world", world)
    monkeypatch.setattr(meetings, "mode", mode)
    monkeypatch.setattr(shards, "SMALL", 8)
    with mila.device(dry_gpus[1]):
        model = mila.Sequential([mila.Input((5,)), mila.layers.Dense(5, use_bias=False, dtype="mixed_bfloat16")])
        model.compile("adam", "mse")
        compiled, inputs = model._steps.train.prepare(*cut([np.zeros((6, 5), "float32")] * 2, Seat.own()))
        library.reset_mock()
        compiled.program.run(inputs)
    if has_nccl:
        (whole, own, count, *_), _ = library.reduceScatter.call_args
        assert (own - whole, count) == (9 * 4, 9)
        (own, whole, count, *_), _ = library.allGather.call_args
        assert (own - whole, count) == (9 * 2, 9 * 2)
    else:
        assert library.sum_own_row.call_args[0][0].shape == library.gather_rows.call_args[0][0].shape == (3, 9)
