"""Eager loops are Python's, and so are the unrolled forms."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import mila
from mila import ops, tree
from mila.compiler import passes
from mila.graph.control import Control
from tests.graph.control import programs

pytestmark = pytest.mark.usefixtures("without_tf32")


def inputs(seed, steps=5):
    rng = np.random.default_rng(seed)
    return ops.array(rng.normal(size=(steps, 3, 4))), ops.array(rng.normal(size=(4, 4)) / 2)


def with_gradients(function, order):
    def run(x, w, order=order):
        if not order:
            return [y for y in tree.flatten(function(x, w)) if y is not None]
        with mila.GradientTape() as tape:
            results = run(x, w, order - 1)
            total = sum(ops.sum(ops.sin(y + number)) for number, y in enumerate(results))
        return [*results, *tape.gradient(total, [x, w], unconnected_gradients="zero")]

    return run


def assert_same(function, seeds=(0, 4), steps=5):
    compiled = mila.jit(function)
    for seed in seeds:
        for found, expected in zip(compiled(*inputs(seed, steps)), function(*inputs(seed, steps)), strict=True):
            assert np.isfinite(expected).all()
            assert_allclose(found, expected, atol=2e-4 * max(1, np.abs(expected).max()))


@pytest.mark.parametrize("order", [0, 1, 2])
@pytest.mark.parametrize("program", programs.PROGRAMS, ids=lambda program: program.__name__)
def test_values_and_gradients(device, program, order):
    assert_same(with_gradients(program, order))


@pytest.mark.parametrize("off", ["regions", "kernels", "dead_code"])
@pytest.mark.parametrize("program", [programs.joined_with_the_state, programs.switching_in_a_loop])
def test_without_a_pass(device, program, off):
    with passes.without(off):
        assert_same(with_gradients(program, 1))


@pytest.mark.parametrize("steps", [2, 64, 65, 203])
@pytest.mark.parametrize("program", [programs.recurrence, programs.joined_with_the_state])
def test_lengths_around_a_block_of_turns(device, program, steps):
    assert_same(with_gradients(lambda x, w: program(x, w / 2), 1), seeds=(0, 1, 2), steps=steps)


def nodes_of(function, steps):
    return mila.jit(function).prepare(*inputs(0, steps))[0].program.graph.nodes


@pytest.mark.parametrize(
    "program", [p for p in programs.PROGRAMS if p not in programs.UNROLLED], ids=lambda each: each.__name__
)
def test_a_longer_loop_has_no_more_nodes(program):
    assert len(nodes_of(with_gradients(program, 1), 40)) == len(nodes_of(with_gradients(program, 1), 80))


def test_a_vectorized_map_leaves_no_loop():
    assert not any(isinstance(node.op, Control) for node in nodes_of(programs.vectorized, 9))


def test_only_the_products_of_the_state_stay_in_a_loop():
    loops = [node for node in nodes_of(with_gradients(programs.joined_with_the_state, 1), 9) if node.op.name == "scan"]
    inside = [[node for node in loop.settings["body"].nodes if "linear" in node.op.label(node)] for loop in loops]
    assert [[[x.shape for x in node.results] for node in nodes] for nodes in inside] == [[[(3, 4)]], [[(3, 4)]]]
