"""Prompts in chunks, and a cache that outlasts the call."""

import copy
from unittest import mock

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import mila
from mila.ambient import collector_paused
from mila.applications.generation import decoding
from mila.compiler.function import Function
from mila.compiler.program import Program
from tests.applications.chatting import chatty

IDS = np.random.default_rng(0).integers(50, size=900).tolist()


def long_model(dtype="float32"):
    mila.utils.set_random_seed(0)
    return mila.applications.Llama(50, 900, 32, 2, 4, num_key_value_heads=2, initializer_range=0.3, dtype=dtype)


def logits_after(model, *prompts):
    with model._decodings.lent(len(prompts), max(map(len, prompts)), {}) as lent:
        return lent.logits_after(prompts, {})


def spy(cls, name):
    return mock.patch.object(cls, name, autospec=True, side_effect=getattr(cls, name))


@pytest.mark.usefixtures("without_tf32")
def test_ragged_prompts_of_many_chunks_up_to_the_last_position(device):
    model, lengths = long_model(), [900, 1, 2, 65, 257, 700]
    expected = model.predict(np.array([IDS]), verbose=0)[0, np.array(lengths) - 1]
    assert_allclose(logits_after(model, *(IDS[:length] for length in lengths)), expected, atol=2e-4)
    assert_allclose([logits_after(model, IDS[:length])[0] for length in lengths], expected, atol=2e-4)


def test_a_new_length_needs_no_new_program(device):
    model = long_model()
    model.generate([1], 2, temperature=0)
    with spy(Function, "_compile") as compiling:
        for length, count in [(2, 1), (70, 300), (850, 50)]:
            model.generate(IDS[-length:], count, temperature=0)
    assert not compiling.called


def test_a_stream_that_is_dropped_leaves_its_cache_to_the_next(tmp_path):
    model = chatty(tmp_path, "phi")
    model.chat("Hello")
    with collector_paused(), spy(Function, "_compile") as compiling:
        for _ in range(3):
            next(model.chat("Hello", stream=True))
    assert not compiling.called


def test_a_turn_reads_only_what_is_new(device):
    model = long_model()
    first = model.generate(IDS[:800], 10, temperature=0)
    with spy(Program, "run_checked") as chunks:
        model.generate([*first, 1, 2, 3], 10, temperature=0)
    assert chunks.call_count == 1


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("mode", [None, "int4"])
def test_no_bit_depends_on_earlier_calls(dtype, mode, device):
    model = long_model(dtype)
    if mode:
        model.quantize(mode)
    written = model.generate(IDS[:333], 30, seed=0)
    for prompt in (written + IDS[:100], written[:200], written[:150] + IDS[:300], IDS[5:40]):
        assert_array_equal(logits_after(model, prompt), logits_after(copy.deepcopy(model), prompt))


def train(model):
    model.compile("adam", mila.losses.SparseCategoricalCrossentropy(from_logits=True))
    model.train_on_batch(np.array([IDS[:20]]), np.array([IDS[1:21]]))


def step_eagerly(model):
    mila.optimizers.AdamW(0.1).apply([mila.ops.ones(weight.shape) for weight in model.weights], model.weights)


def adapt(model):
    model.blocks[0].up.enable_lora(2, b_initializer="ones")


CHANGES = {
    "assign": lambda model: model.blocks[0].up.kernel.assign_add(0.1),
    "set_weights": lambda model: model.set_weights([0.9 * weight for weight in model.get_weights()]),
    "train": train,
    "step_eagerly": step_eagerly,
    "quantize": lambda model: model.quantize("int4"),
    "adapt": adapt,
    "setting": lambda model: setattr(model.blocks[0].mlp_norm, "epsilon", 1.0),
}


@pytest.mark.parametrize("dtype", ["float32", "mixed_bfloat16"])
@pytest.mark.parametrize("change", CHANGES)
def test_a_changed_model_reads_its_prompt_again(change, dtype, device):
    model = long_model(dtype)
    before = logits_after(model, IDS[:50])
    CHANGES[change](model)
    after = logits_after(model, IDS[:50])
    assert_array_equal(after, logits_after(copy.deepcopy(model), IDS[:50]))
    assert not np.array_equal(after, before)


def test_a_prompt_that_was_cut_short_is_not_taken_for_read(device):
    model = long_model()
    expected = logits_after(model, IDS[:600])
    run = Program.run_checked

    def interrupted(*arguments):
        run(*arguments)
        raise KeyboardInterrupt

    with mock.patch.object(Program, "run_checked", interrupted), pytest.raises(KeyboardInterrupt):
        logits_after(model, IDS[300:])
    assert_array_equal(logits_after(model, IDS[:600]), expected)


def test_a_request_beyond_the_room_gets_a_larger_cache(device, monkeypatch):
    expected = long_model().generate(IDS[:100], 200, temperature=0)
    monkeypatch.setattr(decoding, "_ROOMY_BYTES", 0)
    model = long_model()
    assert model.generate(IDS[:100], 5, temperature=0) == expected[:105]
    assert model.generate(IDS[:100], 200, temperature=0) == expected
    assert [each.capacity for each in model._decodings._idle.values()] == [384]
