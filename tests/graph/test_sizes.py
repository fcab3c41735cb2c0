"""The formulas of stand-in sizes must hold at every other size."""

from hypothesis import given, settings
from hypothesis import strategies as st

from mila.graph import Trace
from mila.graph.scope import eagerly
from mila.graph.sizes import Formulas, Size, Trial, span
from mila.graph.survey import Survey

BOUNDS = st.none() | st.integers(-300, 300)
SLICES = st.builds(slice, BOUNDS, BOUNDS, st.none() | st.integers(-70, 70).filter(bool))


@settings(derandomize=True, database=None, deadline=None, max_examples=200)
@given(SLICES, st.integers(1, 400))
def test_a_slice_of_a_stand_in_takes_what_python_does_at_any_length(part, stand_in):
    (size,) = Trial(Formulas(1), (stand_in,)).sizes()
    lengths = range(1, 400)
    points = [(length,) for length in lengths]
    columns = [x.formula.at(points) if isinstance(x, Size) else [x] * len(points) for x in span(size, part)]
    for length, start, step, count in zip(lengths, *columns, strict=True):
        assert range(start, start + step * count, step) == range(length)[part]


def test_a_stand_in_is_spelt_in_digits_for_ops_that_run_at_once():
    (size,) = Trial(Formulas(1), (7,)).sizes()
    with Trace().active():
        assert f"{(size, 2)}" == "(None, 2)"
        with eagerly():
            assert f"{size} {size!r}" == "7 7"


def test_formulas_take_their_simplest_form():
    batch, length = Trial(Formulas(2), (7, 9)).sizes()
    assert type(batch * 12 // batch) is int
    assert ((length + 2 - 3) // 1 + 1).formula is length.formula
    assert (batch * length // length).formula is batch.formula


def test_a_survey_gets_past_checks_and_takes_every_branch():
    def function(sizes):
        (length,) = sizes
        if length < 3000 or length % 441:
            raise ValueError("No whole number of frames.")
        return "one" if length == 441 * 1000 else "long" if length > 100_000 else "short"

    survey = Survey(function, axes=1, budget=50)
    assert survey.near((96,))
    survey.vary()
    assert {result for _, result in survey.samples} == {"short", "long", "one"}
    assert not survey.is_spent
