"""Sharding without MPI. A stand-in plays one of four ranks, and the others' runs are never looked at."""

import copy
import itertools

import numpy as np
import pytest

import mila
from mila import layers, optimizers
from mila.backend.core import ranks
from mila.compiler import passes
from mila.data.shares import Seat, cut
from mila.graph import meetings, sharding, shards, sharing
from mila.graph.variable import initializers_waiting

X = np.zeros((8, 63), "float32")
IDS = np.zeros((8, 4), "int32")


class OneOfFour(ranks.Ranks):
    size, is_launched = 4, True


@pytest.fixture(params=["optimizer", "weights"])
def mode(request, monkeypatch):
    monkeypatch.setattr(ranks, "world", OneOfFour())
    monkeypatch.setattr(meetings, "mode", request.param)
    monkeypatch.setattr(shards, "SMALL", 256)
    monkeypatch.setattr(sharing, "BUCKET_BYTES", 16 << 10)
    with mila.device("cpu"):
        yield request.param


only_weights = pytest.mark.parametrize("mode", ["weights"], indirect=True)


def mlp(depth=2, optimizer="adam", **options):
    model = mila.Sequential([mila.Input((63,)), *(layers.Dense(63, "tanh", **options) for _ in range(depth))])
    model.compile(optimizer, "mse")
    return model


def llama(depth, dtype=None):
    model = mila.applications.Llama(33, 4, 32, depth, 2, mlp_width=48, dtype=dtype)
    model.compile("adamw", mila.losses.SparseCategoricalCrossentropy(from_logits=True))
    return model


def program_of(model, x=X):
    return model._steps.train.prepare(*cut((x, x), Seat.own()))[0].program


def gathered_bytes(program, dtype):
    gathers = (node for node in program.graph.nodes if node.op is sharding.all_gather)
    return sum(x.spec.nbytes for node in gathers for x in node.outputs if x.dtype == dtype and x.size > shards.SMALL)


@pytest.mark.parametrize(
    ("make", "x"), [(llama, IDS), (lambda depth: mlp(depth, "sgd", kernel_regularizer="l1"), X)], ids=["packed", "l1"]
)
def test_a_further_layer_costs_a_step_little_more_than_its_share_of_the_gradients(mode, make, x):
    small, large = make(6), make(12)
    growth = program_of(large, x[:4]).plan.nbytes - program_of(small, x[:4]).plan.nbytes
    assert growth < 0.6 * 4 * (large.count_params() - small.count_params())


@only_weights
@pytest.mark.parametrize("remat", [None, "full"])
def test_8_bit_codes_are_made_again_for_the_backward_pass(mode, remat):
    def held_at_the_turn(depth):
        with mila.RematScope(remat):
            model = mlp(depth)
        model.quantize("float8")
        program = program_of(model)
        turn = next(time for time, node in enumerate(program.graph.nodes) if node.op is sharding.reduce_scatter)
        blocks = {block for block in program.plan.blocks.values() if block.fixed is None}
        return sum(block.nbytes for block in blocks if block.first <= turn <= block.last)

    assert held_at_the_turn(12) - held_at_the_turn(6) < 6 * 63 * 63


def test_under_mixed_precision_only_16_bits_are_gathered(mode):
    program = program_of(llama(4, "mixed_bfloat16"), IDS)
    assert gathered_bytes(program, "bfloat16") > 0 == gathered_bytes(program, "float32")


@only_weights
def test_collectives_start_one_bucket_ahead(mode):
    letters = {"all_gather": "G", "await_gather": "g", "reduce_scatter": "S", "await_scatter": "s"}
    letters |= {"linear": "f", "linear.backward": "b"}
    nodes = program_of(mlp(4, use_bias=False)).graph.nodes
    order = "".join(letters.get(node.op.label(node), "") for node in nodes)
    assert order == "GgGfgGfgGfgGf" + "bS" + "bsS" + "gGbsS" + "gbsS" + "s"


@only_weights
def test_a_rank_with_another_graph_sends_the_messages_of_rank_0(mode, monkeypatch):
    def meeting(*switched_off):
        monkeypatch.setattr(meetings, "_numbers", itertools.count())
        with passes.without(*switched_off):
            return program_of(llama(3), np.zeros((128, 4), "int32")).graph.meeting

    monkeypatch.setattr(sharing, "BUCKET_BYTES", 4 << 10)
    unpacked, agendas = meeting("packing"), []
    monkeypatch.setattr(ranks.world, "gather", lambda _, own: agendas.append(own) or agendas)
    assert meeting() == meeting("packing") != unpacked


@only_weights
@pytest.mark.parametrize("rank", range(4))
def test_blocks_land_in_the_right_run(mode, rank):
    ranks.world.rank = rank
    values = np.arange(5 * 9 * 7, dtype="float32").reshape(5, 9, 7)
    with initializers_waiting():
        weight = layers.Layer().add_weight(values.shape)
        for start in range(0, 9, 3):
            weight.assign_block(
                (0, start, 0), np.asfortranarray(values[:, start : start + 3]), mila.backend.get_context()
            )
    np.testing.assert_array_equal(weight.shard.numpy(), np.append(values, 0).reshape(4, -1)[rank])


def test_what_a_trace_assigned_before_the_optimizer_was_built_counts(mode):
    weights, optimizer = mlp().weights, optimizers.SGD(1.0)

    @mila.jit
    def step():
        weights[1].assign(mila.ops.ones(63))
        optimizer.apply([mila.ops.zeros(63)], weights[1:2])

    step()
    np.testing.assert_array_equal(weights[1].shard.numpy(), 1)


def test_updates_that_need_whole_weights_are_refused(mode):
    class Normalized(optimizers.SGD):
        def update_step(self, gradient, variable, learning_rate):
            variable.assign_sub(gradient / mila.ops.norm(gradient))

    class Signed(optimizers.SGD):
        is_elementwise = True

        def update_step(self, gradient, variable, learning_rate):
            variable.assign_sub(mila.ops.sign(gradient))

    class Renamed(Signed):
        pass

    for optimizer in (Normalized(), optimizers.LossScaleOptimizer(Normalized())):
        with pytest.raises(ValueError, match=r"Normalized .* cannot be sharded"):
            program_of(mlp(optimizer=optimizer))
    with pytest.raises(ValueError, match="constraints"):
        program_of(mlp(kernel_constraint="non_neg"))
    assert program_of(mlp(optimizer=Renamed())).graph.meeting


@only_weights
def test_what_one_rank_cannot_do_is_refused(mode, monkeypatch):
    program_of(model := mlp())
    with pytest.raises(TypeError, match="cannot be copied"):
        copy.deepcopy(model.weights[0])
    with pytest.raises(RuntimeError, match="dataset's function"):
        list(mila.data.Dataset.from_tensor_slices(X).batch(2).map(model))
    monkeypatch.setattr(meetings, "mode", None)
    with pytest.raises(RuntimeError, match="no longer set"):
        model.get_weights()
    with pytest.raises(ValueError, match="under another distribution"):
        model.optimizer.apply(list(map(np.zeros, (w.shape for w in model.weights))))


def test_without_a_launcher_nothing_is_sharded():
    with pytest.raises(ValueError, match="shard"):
        mila.distribution.DataParallel(shard=True)
    with mila.distribution.DataParallel(shard="weights").scope():
        model = mlp(kernel_constraint="non_neg")
        model.fit(X, X, verbose=0)
    assert [weight.shard for weight in model.weights] == [None] * 4
