"""A large table's gradient becomes rows where only the optimizer reads it, and training does not notice."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import mila
from mila import GradientTape, Variable, ops
from mila.compiler import passes
from mila.optimizers import SGD, Adam, AdamW

IDS = np.random.default_rng(0).integers(0, 60, (48, 3)).astype("int32") * 7
TARGETS = np.random.default_rng(1).standard_normal((48, 3, 2), "float32")


def trained(optimizer, policy="float32", rows=500, **settings):
    """Whether the step has rows, and all variables after a few steps."""
    mila.utils.set_random_seed(0)
    layers = mila.layers.Embedding(rows, 12, dtype=policy, **settings), mila.layers.Dense(2, dtype=policy)
    model = mila.Sequential([mila.Input((3,), dtype="int32"), *layers])
    model.compile(optimizer, "mse")
    model.fit(IDS % rows, TARGETS, batch_size=16, epochs=2, verbose=0)
    program = model._train_program(IDS % rows, TARGETS, 16)[0].program
    return has_rows(program), [x.numpy() for x in (*model.weights, *model.optimizer.variables)]


def has_rows(program):
    names = {node.op.name for node in program.graph.nodes}
    assert ("sum_rows" in names) != ("scatter_add" in names)
    return "sum_rows" in names


def both_ways(make, policy="float32"):
    with passes.without("rows"):
        had_rows, dense = trained(make(), policy)
    has, sparse = trained(make(), policy)
    assert has and not had_rows
    return zip(sparse, dense, strict=True)


@pytest.mark.parametrize(
    ("make", "policy"),
    [
        (Adam, "float32"),
        (AdamW, "mixed_bfloat16"),
        (AdamW, "bfloat16"),
        (lambda: AdamW(master_weights=False), "bfloat16"),
        (lambda: mila.optimizers.LossScaleOptimizer(AdamW(), 2.0**20), "mixed_float16"),
        (lambda: AdamW(global_clipnorm=100.0), "float32"),
    ],
)
def test_rows_change_no_bit(make, policy, device):
    for sparse, dense in both_ways(make, policy):
        assert sparse.tobytes() == dense.tobytes()


@pytest.mark.parametrize("clipping", ["clipnorm", "global_clipnorm"])
def test_a_norm_is_only_summed_in_another_order(clipping, device):
    for sparse, dense in both_ways(lambda: AdamW(**{clipping: 1e-3})):
        assert_allclose(sparse, dense, rtol=0, atol=1e-6 * np.abs(dense).max())


@pytest.mark.parametrize(
    ("make", "settings"),
    [
        (AdamW, {"rows": 100}),
        (AdamW, {"embeddings_regularizer": "l2"}),
        (lambda: AdamW(gradient_accumulation_steps=2), {}),
        (lambda: AdamW(amsgrad=True), {}),
        (SGD, {}),
    ],
)
def test_a_small_table_or_another_reader_keeps_the_gradient_dense(make, settings):
    assert not trained(make(), **settings)[0]


def stepper(change=lambda gradient: gradient, returns=False):
    table, optimizer = Variable(np.ones((500, 12), "float32")), AdamW()

    @mila.jit
    def step(ids, factor):
        with GradientTape() as tape:
            loss = ops.sum(ops.take(table, ids, 0) * factor)
        gradient = tape.gradient(loss, table)
        optimizer.apply([change(gradient)], [table])
        return gradient if returns else loss

    return table, step


@pytest.mark.parametrize(
    ("change", "returns", "expected"),
    [
        (lambda g: 0.5 * g, False, True),
        (lambda g: g, True, False),
        (lambda g: g + 1, False, False),
        (lambda g: g * np.ones((500, 1), "float32"), False, False),
    ],
)
def test_a_custom_step_may_scale_the_rows_and_no_more(change, returns, expected):
    compiled, _ = stepper(change, returns)[1].prepare(IDS[0], np.ones(12, "float32"))
    assert has_rows(compiled.program) == expected


@pytest.mark.parametrize(("ids", "factor", "message"), [([1, 2], np.nan, "gradient of"), ([1, 500], 1, "range")])
def test_a_fault_leaves_the_table_alone(ids, factor, message, device):
    table, step = stepper()
    inputs = np.array(ids, "int32"), np.full(12, factor, "float32")
    assert has_rows(step.prepare(*inputs)[0].program)
    with pytest.raises(ValueError, match=message):
        step(*inputs).numpy()
    assert (table.numpy() == 1).all()
