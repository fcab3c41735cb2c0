"""What loops and branches do as parts of a program, beyond their values."""

import signal
import threading

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import mila
from mila import GradientTape, Variable, layers, ops

pytestmark = pytest.mark.usefixtures("device")

XS = np.linspace(-1, 1, 300 * 4, dtype="float32").reshape(300, 4)


@pytest.mark.parametrize(
    "loop",
    [
        lambda f, x: ops.scan(lambda h, row: (f(h + row), None), x[0], x)[0],
        lambda f, x: ops.fori_loop(0, 300, lambda i, h: f(h + x[i]), x[0]),
        lambda f, x: ops.while_loop(lambda i, h: i < 300, lambda i, h: (i + 1, f(h)), (0, x[0]))[1],
        lambda f, x: ops.map(f, x),
        lambda f, x: ops.vectorized_map(f, x),
        lambda f, x: ops.cond(x[0, 0] < 0, lambda: f(x), lambda: x),
    ],
)
def test_a_function_is_traced_once_with_its_gradient(loop):
    calls = []

    def slope(x):
        with GradientTape() as tape:
            y = loop(lambda h: calls.append(h) or ops.tanh(h), x)
        return tape.gradient(y, x)

    assert np.isfinite(mila.jit(slope)(XS)).all()
    assert len(calls) == 1


def test_variables_and_random_numbers_move_on_in_each_turn():
    def twice(run):
        total, seed = Variable(0.0), mila.random.SeedGenerator(1)

        def turn(row):
            ops.cond(row[0] > 0, lambda: total.assign_add(ops.sum(row @ ops.eye(4))).value, lambda: total.value)
            return mila.random.uniform((2,), seed=seed) + total

        draw = run(lambda x: ops.map(turn, x))
        return draw(XS[::30]), draw(XS[::30]), total, seed.state

    for found, expected in zip(twice(mila.jit), twice(lambda f: f), strict=True):
        assert_allclose(found, expected, rtol=1e-5)


def test_training_steps_in_a_loop_are_those_one_by_one(without_tf32):
    def trained(run):
        mila.utils.set_random_seed(0)
        model, optimizer = mila.Sequential([mila.Input((4,)), layers.Dense(3, "tanh")]), mila.optimizers.AdamW(0.01)

        def step(batch):
            with GradientTape() as tape:
                loss = ops.mean(ops.square(model(batch) - 1))
            optimizer.apply(tape.gradient(loss, model.weights), model.weights)
            return loss

        return run(lambda x: ops.map(step, x))(XS.reshape(30, 10, 4)), *model.weights

    for found, expected in zip(trained(mila.jit), trained(lambda f: f), strict=True):
        assert_allclose(found, expected, atol=1e-5)


def test_a_while_loop_needs_no_bound():
    steps = mila.jit(
        lambda n: ops.while_loop(lambda n, _: n > 1, lambda n, k: (ops.where(n % 2, 3 * n + 1, n // 2), k + 1), (n, 0))[
            1
        ]
    )
    assert [int(steps(np.int32(n))) for n in (1, 6, 27)] == [0, 8, 111]


def test_a_fori_loop_takes_bounds_that_are_tensors():
    total = mila.jit(lambda low, high: ops.fori_loop(low, high, lambda i, total: total + i, 0))
    assert [int(total(np.int32(3), np.int32(high))) for high in (0, 4, 100)] == [0, 3, 4947]


@pytest.mark.parametrize(
    "endless",
    [
        lambda x: ops.while_loop(lambda x: x[0] < 9, ops.cos, x),
        lambda x: ops.scan(lambda x, _: (ops.cos(x), None), x, length=2_000_000_000)[0],
    ],
)
def test_ctrl_c_ends_a_loop_and_the_step_changes_nothing(endless):
    count = Variable(0)

    @mila.jit
    def step(x, runs):
        count.assign_add(1)
        return ops.cond(runs, lambda: endless(x), lambda: x)

    step(XS[0], np.bool_(False))
    threading.Timer(0.3, signal.raise_signal, [signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        step(XS[0], np.bool_(True)).numpy()
    assert_array_equal(step(XS[0], np.bool_(False)), XS[0])
    assert int(count) == 2


def test_a_fault_ends_a_while_loop_and_changes_nothing():
    count = Variable(0)

    def walk(table):
        count.assign_add(1)
        return ops.while_loop(lambda i: i != -1, lambda i: ops.take(table, i) * 0 + 7, 0)

    with pytest.raises(ValueError, match="but got 7"):
        mila.jit(walk)(np.arange(3)).numpy()
    assert int(count) == 0


def test_a_heavy_branch_is_skipped_and_a_light_one_joins_its_neighbours():
    def names(branch):
        compiled, _ = mila.jit(lambda x: ops.cond(x[0, 0] > 0, lambda: branch(x), lambda: x) + 1).prepare(XS)
        return [node.op.name for node in compiled.program.operations]

    assert "branch" in names(lambda x: x @ x.T @ x)
    assert set(names(ops.exp)) == {"region"}


def test_the_memory_of_a_loop_follows_its_length():
    def nbytes(steps):
        def slope(x):
            with GradientTape() as tape:
                y = ops.fori_loop(0, steps, lambda i, h: ops.tanh(h + x[i]), x[0])
            return tape.gradient(y, x)

        return mila.jit(slope).prepare(np.zeros((steps, 256), "float32"))[0].program.plan.nbytes

    assert nbytes(4000) < 11 * nbytes(400)


def test_a_loss_counts_in_each_turn_and_only_in_the_branch_that_is_taken(run):
    class Penalty(layers.Layer):
        def call(self, x):
            self.add_loss(ops.sum(x))
            return x

    class Both(layers.Layer):
        def __init__(self):
            super().__init__()
            self.penalty = Penalty()

        def call(self, x):
            return ops.map(lambda row: ops.cond(row[0] > 1, lambda: self.penalty(row), lambda: row), x)

    both = Both()
    total = run(lambda x: [both(x), sum(both.losses)][1])
    assert float(total(ops.array([[1.0], [2.0], [4.0]]))) == 6


def test_loops_and_branches_that_only_print_run_in_order(capsys):
    table = layers.Embedding(1000, 2)

    class Printing(layers.Layer):
        def call(self, x):
            ops.map(lambda row: ops.cond(row[0] > 0, lambda: [ops.print("row", row[0]), None][1], lambda: None), x)
            ops.print("done")
            return table(x)

    layer = Printing()
    layer.table = table
    model = mila.Sequential([mila.Input((1,), dtype="int32"), layer])
    model.compile("adamw", "mse")
    model.train_on_batch(np.array([[2], [0], [1]]), np.zeros((3, 1, 2)))
    assert capsys.readouterr().out.splitlines() == ["row 2", "row 1", "done"]
    model.explain(np.array([[0]]), np.zeros((1, 1, 2)))
    assert "scan[1 × " in capsys.readouterr().out


def test_a_carry_keeps_its_mask(run):
    table, dense, pool = layers.Embedding(4, 3, mask_zero=True), layers.Dense(3), layers.GlobalAveragePooling1D()
    pooled = run(lambda ids: pool(ops.fori_loop(0, 5, lambda _, x: dense(x), table(ids))))
    assert_allclose(pooled(np.array([[1, 2, 0, 0]])), pooled(np.array([[1, 2]])), atol=1e-6)


def test_ids_among_floats_are_not_rounded_on_their_way_into_a_loop():
    table = np.arange(2000, dtype="float32")

    class Lookup(layers.Layer):
        def call(self, ids):
            return ops.scan(lambda total, id: (total + ops.take(table, ops.cast(id, "int32")), None), 0.0, ids)[0]

    assert float(mila.jit(Lookup(dtype="mixed_bfloat16"))(np.array([1001, 1003], "float32"))) == 2004
