from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import mila
from mila import Variable, ops
from mila.compiler import function

X = np.array([1, 2, 3], "float32")

pytestmark = pytest.mark.usefixtures("device")


def test_python_runs_once_for_each_shape_dtype_and_setting():
    traced = []

    @mila.jit
    def scale(x, factor):
        traced.append(factor)
        return x * factor

    calls = [(X, 2), (X + 1, 2), (ops.array(X), 2), (X.astype("float64"), 2), (X[:2], 2), (X.astype(int), 2), (X, 3)]
    for x, factor in calls:
        assert_array_equal(scale(x, factor), np.asarray(x) * factor)
    assert traced == [2, 2, 2, 3]


def test_the_cache_forgets_the_least_recently_used():
    traced = []
    record = mila.jit(lambda n: traced.append(n))
    for n in [*range(function.MOST_PROGRAMS), 0, -1, 0, 1]:
        record(n)
    assert traced == [*range(function.MOST_PROGRAMS), -1, 1]


def test_the_cache_is_bounded_by_the_memory_of_its_programs(monkeypatch):
    monkeypatch.setattr(function, "MOST_BYTES", 2_500_000)
    traced = []
    shifted = mila.jit(lambda x, n: traced.append(n) or x + np.full(250_000, n, "float32"))
    for n in (0, 1, 0, 2, 0, 1):
        shifted(X[0], n)
    assert traced == [0, 1, 2, 1]


def test_programs_that_share_their_reads_all_follow_a_change():
    dense = mila.layers.Dense(2, kernel_initializer="ones")
    dense.build((None, 1))
    compiled = mila.jit(dense)
    for sign, activation in ((-1, None), (0, ops.relu)):
        dense.activation = activation
        assert [float(compiled(-np.ones((rows, 1), "float32"))[0, 0]) for rows in (1, 2, 3)] == [sign] * 3


def test_a_changed_setting_traces_again():
    settings = SimpleNamespace(factor=2)

    @mila.jit
    def scale(x):
        return x * settings.factor

    for settings.factor in (2, 3, 2):
        assert_array_equal(scale(X), X * settings.factor)


def test_arguments_and_results_nest():
    found = mila.jit(
        lambda pair, *, named: {"sum": pair[0] + pair[1], "rest": (named["x"], None, "text", ops.ones(1))}
    )([X, X], named={"x": X})
    assert_array_equal([found["sum"], found["rest"][0]], [2 * X, X])
    assert found["rest"][1:3] == (None, "text")
    assert_array_equal(found["rest"][3], [1])


def test_results_outlive_later_runs_and_a_growing_arena():
    double = mila.jit(lambda x: x * 2)
    first, second, large, again = double(X), double(-X), double(np.ones(1 << 22, "float32")), double(X + 1)
    assert_array_equal([first, second, again], [2 * X, -2 * X, 2 * X + 2])
    assert float(ops.min(large)) == 2


def test_reads_see_earlier_writes():
    w = Variable(X)

    @mila.jit
    def step():
        before = w.value
        w.assign_add(1)
        between = w * 1
        w.assign(w * 2)
        return before, between, w

    assert_array_equal(step(), [X, X + 1, 2 * X + 2])
    w.assign(0 * X)
    assert_array_equal(step(), [0 * X, 0 * X + 1, 0 * X + 2])


def test_variables_can_swap():
    a, b = Variable(X), Variable(-X)

    @mila.jit
    def swap():
        old = a.value
        a.assign(b)
        b.assign(old)

    swap()
    assert_array_equal([a, b], [-X, X])


def test_one_value_can_go_to_several_variables():
    a, b = Variable(X), Variable(X)

    @mila.jit
    def step():
        value = ops.flip(a) + b
        a.assign(value)
        b.assign(value)
        return value

    assert_array_equal([step(), a, b], np.full((3, 3), 4))


def test_a_variable_can_be_an_argument_and_written():
    w = Variable(X)
    step = mila.jit(lambda x, variable: (variable.assign(x * 2), x)[1])
    assert_array_equal([step(w.value, w), w], [X, 2 * X])


def test_a_bad_index_changes_no_variable():
    total, table = Variable(0.0), ops.array(X)
    step = mila.jit(lambda i: total.assign_add(table[i] + 1))
    step(np.array(2))
    with pytest.raises(ValueError, match="77"):
        step(np.array(77)).numpy()
    step(np.array(0))
    assert float(total) == 6


def test_compiled_functions_nest_and_bind_as_methods():
    class Scaler:
        factor = 3

        @mila.jit
        def scale(self, x):
            return mila.jit(ops.negative)(x) * self.factor

    assert_array_equal(Scaler().scale(X), -3 * X)


def test_threads_can_share_a_function(device):
    double = mila.jit(lambda x: x * 2)

    def work(n):
        with mila.device(device):
            return double(X + n).numpy()

    with ThreadPoolExecutor(4) as pool:
        assert_array_equal(list(pool.map(work, range(64))), [2 * (X + n) for n in range(64)])


@pytest.mark.parametrize("use", [lambda x: 1 if x > 0 else 2, float, np.asarray])
def test_asking_for_a_traced_value_is_explained(use):
    with pytest.raises(TypeError, match=r"ops\.cond"):
        mila.jit(use)(X[0])


def test_what_ops_make_of_constants_is_known_while_tracing(device):
    def tiled(x):
        times = ops.concatenate([ops.expand_dims(ops.shape(x)[0], -1), ops.convert_to_tensor([1])], axis=0)
        return ops.tile(x, times)[: ops.prod(times) + 1] + ops.arange(ops.cast(3.0, "int32"))

    np.testing.assert_array_equal(mila.jit(tiled)(np.zeros((2, 3))), [[0, 1, 2]] * 3)


def test_a_tensor_that_escapes_its_trace_is_explained():
    escaped = []
    mila.jit(lambda x: escaped.append(x + 1))(X)
    with pytest.raises(ValueError, match="traced function that has ended"):
        escaped[0] * 2
