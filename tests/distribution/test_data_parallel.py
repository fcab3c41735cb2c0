"""What needs no MPI. A stand-in plays rank 0 of two ranks that have the same rows."""

import sys

import numpy as np
import pytest

import mila
from mila.backend.core import ranks
from mila.compiler import passes
from mila.data.shares import Seat, cut
from mila.graph import sharing
from mila.graph.sharing import Share

X, Y = np.random.default_rng(0).standard_normal((2, 48, 4), "float32")


class Twins(ranks.Ranks):
    size, is_launched = 2, True

    def __init__(self):
        self.messages = []

    def sum(self, array):
        self.messages.append(array.size)
        array *= 2


@pytest.fixture
def twins(monkeypatch):
    monkeypatch.setattr(ranks, "world", Twins())
    with mila.device("cpu"):
        yield ranks.world


def mlp(**options):
    model = mila.Sequential([mila.Input((4,)), *(mila.layers.Dense(4, "tanh") for _ in range(3))])
    model.compile(mila.optimizers.Adam(**options), "mse")
    return model


def program_of(model):
    return model._steps.train.prepare(*cut((X, Y), Seat.own()))[0].program


@pytest.mark.parametrize("size", [1, 2, 3, 8])
@pytest.mark.parametrize("batch", [1, 2, 7, 24])
def test_shares_hold_each_row_once(size, batch):
    shares = [Share(rank, size, batch) for rank in range(size)]
    rows = [range(batch)[share.rows] for share in shares]
    assert [row for share, own in zip(shares, rows, strict=True) if share.weight for row in own] == [*range(batch)]
    assert all(len(own) == max(1, round(share.weight * batch)) for share, own in zip(shares, rows, strict=True))
    assert max(map(len, rows)) - min(map(len, rows)) <= 1


def test_without_a_launcher_nothing_changes():
    plain = str(program_of(mlp()).graph)
    mila.config.clear_session()
    with mila.distribution.DataParallel().scope():
        assert isinstance(mila.distribution.distribution(), mila.distribution.DataParallel)
        assert (mila.distribution.rank(), mila.distribution.size()) == (0, 1)
        assert str(program_of(mlp()).graph) == plain
    assert mila.distribution.distribution() is None
    assert "all_reduce" not in plain
    assert "mpi4py" not in sys.modules


@pytest.mark.parametrize(("off", "expected"), [((), "bsbsbswww"), (("overlap",), "bbbssswww")])
def test_buckets_leave_during_the_backward_pass(twins, monkeypatch, off, expected):
    monkeypatch.setattr(sharing, "BUCKET_BYTES", 80)
    letters = {"linear.backward": "b", "all_reduce": "s", "await_reduce": "w"}
    with passes.without(*off):
        nodes = [node for node in program_of(mlp()).graph.nodes if any(x.ndim for x in node.results)]
    assert "".join(letters.get(node.op.label(node), "") for node in nodes) == expected


def test_gradients_are_summed_in_place(twins):
    program = program_of(mlp())
    block = program.plan.block
    nodes = [node for node in program.graph.nodes if node.op in (sharing.all_reduce, sharing.await_reduce)]
    pairs = [pair for node in nodes for pair in zip(node.outputs[::-1], node.inputs[::-1], strict=False)]
    assert [block(out) is block(x) for out, x in pairs if x.ndim] == [True] * 12


@pytest.mark.parametrize(("steps", "updates"), [(None, 6), (3, 2)])
def test_gradients_are_sent_once_for_each_update(twins, steps, updates):
    model = mlp(gradient_accumulation_steps=steps)
    model.fit(X, Y, 8, verbose=0)
    assert twins.messages.count(model.count_params()) == updates


def test_an_error_in_a_collective_ends_the_step(twins, monkeypatch):
    monkeypatch.setattr(twins, "sum", lambda array: 1 / 0)
    before = (model := mlp()).get_weights()
    with pytest.raises(ZeroDivisionError):
        model.fit(X, Y, verbose=0)
    np.testing.assert_equal(model.get_weights(), before)


def test_what_ranks_cannot_share_is_refused(twins):
    with pytest.raises(ValueError, match="need equally many"):
        mlp().train_on_batch(X, Y[:5])
    model = mila.Sequential([mila.Input(batch_shape=(4, 1, 4)), mila.layers.GRU(4, stateful=True)])
    model.compile("sgd", "mse")
    with pytest.raises(ValueError, match="ranks cannot share"):
        model.fit(X[:, None], Y, 4, verbose=0)


def test_bad_arguments_are_refused():
    with pytest.raises(TypeError, match="needs a `DataParallel"):
        mila.distribution.set_distribution(mila.distribution.DataParallel)
    with pytest.raises(ValueError, match="`devices`"):
        mila.distribution.DataParallel(devices=["gpu:0"])
