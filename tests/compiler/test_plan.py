from functools import reduce
from itertools import combinations

import numpy as np
import pytest

import mila
from mila import GradientTape, Variable, ops
from tests.compiler.test_passes import random_program

X = np.ones((256, 256), "float32")

pytestmark = pytest.mark.usefixtures("device")


def plan_of(function, *inputs):
    return mila.jit(function).prepare(*inputs)[0].program.plan


@pytest.mark.parametrize("seed", range(20))
def test_blocks_in_use_together_never_overlap(seed):
    plan = plan_of(random_program(seed)[0], X[:5, :5])
    scratch = (block for pairs in plan.scratch.values() for _, block in pairs)
    blocks = {block for block in (*plan.blocks.values(), *scratch) if block.fixed is None and block.nbytes}
    assert max(block.offset + block.nbytes for block in blocks) <= plan.nbytes
    for a, b in combinations(blocks, 2):
        if a.first <= b.last and b.first <= a.last:
            assert a.offset + a.nbytes <= b.offset or b.offset + b.nbytes <= a.offset


def test_a_long_pipeline_needs_two_buffers():
    assert plan_of(lambda x: reduce(lambda x, _: ops.exp(x).T, range(20), x), X).nbytes == 2 * X.nbytes


def test_an_update_is_written_in_place():
    w = Variable(X)

    def step():
        w.assign(w * 0.9 + 1)

    plan = plan_of(step)
    assert plan.nbytes < X.nbytes
    assert not plan.late_writes


def test_an_update_that_reads_other_places_is_not():
    w = Variable(X)
    assert len(plan_of(lambda: w.assign(w.T)).late_writes) == 1


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
def test_a_residual_has_the_same_bits_whether_or_not_its_addend_is_kept(dtype):
    x, weight = (ops.cast(mila.random.normal((rows, 256), seed=rows), dtype) for rows in (512, 256))

    def residual(x, keeps):
        skipped = ops.tanh(x)
        return ops.matmul(x, weight) + skipped, skipped if keeps else None

    kept, dropped = (mila.jit(residual)(x, keeps)[0].numpy() for keeps in (True, False))
    assert np.array_equal(kept, dropped)
    blocks = plan_of(residual, x, False).blocks
    (total,) = (y for y in blocks if y.node and y.node.addends)
    assert (blocks[total] is blocks[total.node.addends[0]]) == (dtype == "float32")


@pytest.mark.parametrize(("keeps_logits", "copies"), [(False, 1), (True, 2)])
def test_the_gradient_overwrites_logits_that_nothing_else_reads(keeps_logits, copies):
    def step(logits, labels):
        with GradientTape() as tape:
            loss = ops.sparse_categorical_crossentropy(labels, logits, from_logits=True)
        return tape.gradient(loss, logits), logits if keeps_logits else None

    assert plan_of(step, X, np.zeros(len(X), "int32")).nbytes // X.nbytes == copies
