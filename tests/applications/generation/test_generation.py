import numpy as np
import pytest
import tokenizers
from numpy.testing import assert_allclose, assert_array_equal

import mila
from mila.applications.generation.decoding import bucket
from mila.applications.generation.prompts import Prompts
from mila.applications.generation.sampling import Sampler, Sampling
from tests.applications.tiny import CONTEXT, IDS, KINDS, VOCABULARY, logits, tiny, with_tokenizer

PROMPTS = [IDS[0, :13].tolist(), [5], IDS[1, :4].tolist()]


@pytest.mark.parametrize("kind", KINDS)
def test_greedy_rows_of_a_ragged_batch_follow_the_uncached_logits(kind, device):
    model = tiny(kind)
    for prompt, row in zip(PROMPTS, model.generate(PROMPTS, CONTEXT - 13, temperature=0), strict=True):
        predicted = logits(model, [row + [0] * (CONTEXT - len(row))])[0].argmax(-1)
        assert row == prompt + predicted[len(prompt) - 1 :][: CONTEXT - 13].tolist()


def test_nothing_is_left_over_from_the_call_before(device):
    model = tiny()
    weights, expected = model.get_weights(), model.generate([1, 2], 20, temperature=0)
    model.blocks[0].attention.input_dense.bias.assign(np.full(72, np.nan))
    model.generate([7] * 15, 20, temperature=0)
    model.set_weights(weights)
    assert model.generate([1, 2], 20, temperature=0) == expected


@pytest.mark.parametrize("kind", ["gpt2", "llama"])
def test_a_step_writes_its_cache_in_place_and_copies_no_weight(kind, device):
    model = tiny(kind)
    with model._decodings.lent(1, 32, {}) as decoding:
        program = decoding._step.prepare(None, {}, penalizes=False, draws=False)[0].program
    assert not program.plan.late_writes
    matrices = {weight for weight in model.weights if len(weight.shape) == 2}
    readers = {node.op.name for node in program.graph.nodes if matrices & {x.variable for x in node.reads}}
    assert {"gather", "linear"} <= readers <= {"gather", "linear", "matmul_bias_gelu"}


SHARES = np.array([0.1, 0.4, 0.05, 0.3, 0.15])


@pytest.mark.parametrize(
    ("temperature", "top_k", "top_p", "min_p", "expected"),
    [
        (1, None, None, None, SHARES),
        (0.5, None, 1, 0, SHARES**2),
        (1, 2, None, None, SHARES * [0, 1, 0, 1, 0]),
        (1e9, 2, None, None, np.array([0, 1, 0, 1, 0])),
        (1, 99, None, None, SHARES),
        (1, None, 0.8, None, SHARES * [0, 1, 0, 1, 1]),
        (1, None, 1 - 1e-12, None, SHARES),
        (1, 3, 0.8, None, SHARES * [0, 1, 0, 1, 0]),
        (1, None, 1e-9, None, SHARES == 0.4),
        (1, None, None, 0.3, SHARES * [0, 1, 0, 1, 1]),
        (0.5, None, None, 0.3, SHARES**2 * [0, 1, 0, 1, 0]),
        (1, None, None, 1, SHARES == 0.4),
        (1e-60, None, None, None, SHARES == 0.4),
        (0, 3, 0.8, None, SHARES == 0.4),
    ],
)
def test_sampling_draws_from_the_right_distribution(temperature, top_k, top_p, min_p, expected, device):
    sampler = Sampler(10000, 5)
    choice = sampler.start(Sampling(temperature, top_k, top_p, 0, min_p), [])
    drawn = mila.jit(sampler)(np.tile(np.log(SHARES, dtype="float32") + 9, (10000, 1)), **choice)
    found = np.bincount(drawn.numpy()[:, 0], minlength=5) / 10000
    assert_allclose(found, expected / expected.sum(), atol=0.02)
    assert_array_equal(found > 0, expected > 0)


@pytest.mark.parametrize("penalty", [0.5, 1.3, 50])
def test_the_repetition_penalty_holds_for_the_prompt_and_for_what_was_written(penalty, device):
    model = tiny("llama")
    rows = model.generate(PROMPTS, 20, temperature=0, repetition_penalty=penalty)
    assert rows != model.generate(PROMPTS, 20, temperature=0)
    for prompt, row in zip(PROMPTS, rows, strict=True):
        scores = logits(model, [row + [0] * (CONTEXT - len(row))])[0]
        for place in range(len(prompt), len(row)):
            own, seen = scores[place - 1].copy(), row[:place]
            own[seen] = np.where(own[seen] < 0, own[seen] * penalty, own[seen] / penalty)
            assert row[place] == own.argmax()


def test_seeds(device):
    model = tiny()

    def drawn(seed):
        return model.generate([[1], [1]], 20, temperature=1e6, seed=seed)

    assert drawn(1) == drawn(1) != drawn(2)
    first, second = drawn(None)
    assert [first, second] != drawn(None)
    assert first != second
    assert len(set(first)) > 10


def test_each_row_ends_at_its_own_stop_token(device):
    model = tiny("llama")
    free = model.generate(IDS[:, :3], 12, temperature=0, strip_prompt=True).tolist()
    stop = next(token for token in free[0][2:-1] if token not in free[1] + free[0][:2])
    end = free[0].index(stop) + 1
    model.stop_tokens = (stop,)
    assert model.generate(IDS[:, :3].tolist(), 12, temperature=0, strip_prompt=True) == [free[0][:end], free[1]]
    padded = model.generate(IDS[:, :3], 12, temperature=0, strip_prompt=True)
    assert_array_equal(padded, [free[0][:end] + [stop] * (12 - end), free[1]])
    assert model.generate(IDS[:, :3], 12, temperature=0, strip_prompt=True, stop_tokens=[]).tolist() == free


def test_ids_come_back_in_the_form_they_came_in():
    model = tiny(start_token=4)
    row = model.generate([4], 3, temperature=0)
    assert len(row) == 4
    assert model.generate([], 3, temperature=0) == model.generate((4,), 3, temperature=0) == row
    assert model.generate([np.array([4])], 3, temperature=0) == [row]
    assert_array_equal(model.generate(np.array([4], "uint16"), 3, 0), np.array(row, "int32"), strict=True)
    assert model.generate([4], 0) == [4]


def test_text_in_gives_text_out():
    model, prompts = with_tokenizer(), ["Héllo", "a"]
    rows = model.generate([model.tokenizer.encode(prompt).ids for prompt in prompts], 20, seed=3)
    assert model.generate(prompts, 20, seed=3) == model.tokenizer.decode_batch(rows)
    whole, new = model.generate("Héllo", 20, seed=3), model.generate("Héllo", 20, seed=3, strip_prompt=True)
    assert whole == "Héllo" + new
    assert "".join(model.stream("Héllo", 20, seed=3)) == new
    stop = next(character for character in new[1:] if character.isascii())
    assert model.generate("Héllo", 20, seed=3, strip_prompt=True, stop_tokens=stop) == new.partition(stop)[0]


def test_a_stream_holds_back_half_a_character():
    model = with_tokenizer()
    assert list(Prompts(model, "é", None).pieces(model.tokenizer.encode("a€ 🐟").ids)) == ["a", "€", " ", "🐟"]


def test_the_space_before_the_first_new_word_is_kept():
    model = tiny()
    model.tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel({"▁to": 0, "▁be": 1}))
    model.tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace()
    model.tokenizer.decoder = tokenizers.decoders.Metaspace()
    assert Prompts(model, "to", None).answer([[1, 0]], strip_prompt=False) == "to be to"


def test_streams_may_interleave(device):
    model = tiny()
    expected = [model.generate([token], 9, seed=token, strip_prompt=True) for token in (1, 2)]
    streams = [model.stream([token], 9, seed=token) for token in (1, 2)]
    assert list(zip(*streams, strict=True)) == list(zip(*expected, strict=True))


def test_buckets():
    assert [bucket(length) for length in (1, 8, 9, 12, 13, 17, 1000, 1025)] == [8, 8, 12, 12, 16, 24, 1024, 1536]


@pytest.mark.parametrize("method", ["generate", "stream"])
@pytest.mark.parametrize(
    ("prompt", "options", "message"),
    [
        ([1] * 30, {"max_new_tokens": 11}, "context of 40 tokens.*30.*need 41"),
        ("text", {}, "no tokenizer"),
        ([], {}, "no `start_token`"),
        ([1, VOCABULARY], {}, r"\[0, 61\).*holds 61"),
        ([-1], {}, "holds -1"),
        ([1.5], {}, "integer ids"),
        (None, {}, "integer ids"),
        ([[1], "text"], {}, "all alike"),
        ([1], {"temperature": -1}, "temperature=-1"),
        ([1], {"top_k": 0}, "top_k=0"),
        ([1], {"top_p": 1.5}, "top_p=1.5"),
        ([1], {"min_p": -0.1}, "min_p=-0.1"),
        ([1], {"repetition_penalty": 0}, "repetition_penalty=0"),
        ([1], {"max_new_tokens": -1}, "max_new_tokens=-1"),
        ([1], {"stop_tokens": [[1, 2]]}, "one token"),
        ([1], {"stop_tokens": [50256]}, "`stop_tokens` holds 50256"),
    ],
)
def test_mistakes_raise_at_the_call(method, prompt, options, message):
    with pytest.raises(ValueError, match=message):
        getattr(tiny(), method)(prompt, **{"max_new_tokens": 3} | options)


def test_what_preprocess_gives_is_a_batch_of_prompts():
    model, texts = with_tokenizer("llama"), ["a long line", "hi"]
    rows = [model.tokenizer.encode(text).ids for text in texts]
    expected = model.generate(rows, 5, temperature=0, strip_prompt=True)
    assert_array_equal(model.generate(model.preprocess(texts), 5, temperature=0, strip_prompt=True), expected)
