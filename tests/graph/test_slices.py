"""The gradient of a tensor that is read in many slices, and programs with work for every time step."""

import sys

import numpy as np
import pytest

import mila
from mila import ops

KEYS = {
    "steps": [np.s_[:, t] for t in range(7)],
    "some_steps_twice": [np.s_[:1, t % 5, 1:] for t in (6, 0, 3, 1, 4)],
    "sliding": [np.s_[:, t : t + 3] for t in range(5)],
    "prefixes": [np.s_[:, :t] for t in range(8)],
    "interleaved": [np.s_[:, t::5] for t in range(5)],
    "backwards": [np.s_[:, t::-4, 2] for t in range(7)],
    "diagonal": [np.s_[t % 2, :, t] for t in range(5)],
    "patches": [np.s_[:, i, j] for i in range(7) for j in range(5)],
    "the_same": [np.s_[0, 1]] * 5,
}


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("name", KEYS)
def test_each_slice_gets_its_gradient(name, dtype, run):
    expected, generator = np.zeros((2, 7, 5), dtype), np.random.default_rng(0)
    weights = [generator.integers(-4, 5, expected[key].shape).astype(dtype) for key in KEYS[name]]
    for key, weight in zip(KEYS[name], weights, strict=True):
        expected[key] += weight

    def gradient(x):
        with mila.GradientTape() as tape:
            tape.watch(x)
            total = sum(ops.sum(x[key] * weight) for key, weight in zip(KEYS[name], weights, strict=True))
        return tape.gradient(total, x)

    np.testing.assert_array_equal(run(gradient)(ops.ones(expected.shape, dtype)), expected)


def decoder_gradient(x):
    with mila.GradientTape() as tape:
        tape.watch(x)
        state, total = x[:, 0], 0
        for step in range(1, x.shape[1]):
            state = ops.tanh(state + ops.take(ops.transpose(x, (1, 0, 2)), step, axis=0))
            total += ops.mean(ops.sparse_categorical_crossentropy(np.zeros(len(x), int), state, from_logits=True))
    return total, tape.gradient(total, x)


def test_a_loss_for_each_step_compiles_to_what_it_gives_eagerly(device):
    x = ops.convert_to_tensor(np.random.default_rng(0).normal(size=(3, 6, 4)))
    for found, expected in zip(mila.jit(decoder_gradient)(x), decoder_gradient(x), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-5)


def test_work_and_memory_grow_no_faster_than_the_steps():
    def costs(steps):
        calls = []
        sys.setprofile(lambda *_: calls.append(None))
        try:
            compiled, _ = mila.jit(decoder_gradient).prepare(np.zeros((64, steps, 64), "float32"))
        finally:
            sys.setprofile(None)
        return np.array([len(calls), compiled.program.plan.nbytes, compiled.program.plan.unshared_bytes])

    costs(5)
    assert (costs(60) < 4.5 * costs(15)).all()


def test_a_watched_copy_gets_only_the_gradient_of_its_own_slices(run):
    def gradients(x):
        with mila.GradientTape() as tape:
            tape.watch(x)
            copies = [ops.transpose(x) for _ in range(3)]
            total = sum(ops.sum(copy[row]) for row, copy in enumerate(copies))
        return tape.gradient(total, [x, copies[1]])

    whole, own = run(gradients)(ops.ones((1, 4)))
    assert (whole.tolist(), own.tolist()) == ([[1, 1, 1, 0]], [[0], [1], [0], [0]])
