import copy
import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import mila
from mila import Variable, ops
from mila.graph.scope import scoped
from mila.graph.variable import initializers_waiting


@pytest.fixture(params=["on the host", "on the device"])
def w(request, device):
    variable = Variable([1.0, 2.0])
    if request.param == "on the device":
        mila.jit(lambda: variable + 1)()
    return variable


@pytest.mark.parametrize(
    ("value", "dtype"), [(1.0, "float32"), (1, "int32"), (True, "bool"), (np.ones(2), "float32"), (np.int8(1), "int8")]
)
def test_default_dtypes(value, dtype):
    assert Variable(value).dtype == dtype


def test_an_initializer_gets_the_shape_and_dtype():
    w = Variable(ops.ones, shape=(2, 3), dtype="float16")
    assert_array_equal(w.numpy(), np.ones((2, 3), "float16"), strict=True)


def test_assignments(w):
    w.assign([3, 4]).assign_add(1).assign_sub(ops.array([0.5, 0.25]))
    assert_array_equal(w.numpy(), np.array([3.5, 4.75], "float32"), strict=True)


@pytest.mark.parametrize("value", [np.zeros(2), ops.zeros(2)], ids=["array", "tensor"])
def test_earlier_reads_keep_their_values(w, value, run):
    read, view = w.value, ops.reshape(w, (2, 1))
    run(w.assign)(value)
    assert_array_equal(w, [0, 0])
    assert_array_equal(read, [1, 2])
    assert_array_equal(view, [[1], [2]])


def test_arrays_going_in_and_out_are_copies(w):
    array = np.array([5, 6], "float32")
    w.assign(array)
    array[:] = w.numpy()[:] = 0
    assert_array_equal(w, [5, 6])


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda w: pickle.loads(pickle.dumps(w))])
def test_a_copy_is_independent(w, duplicate):
    other = duplicate(w)
    w.assign_add(1)
    assert_array_equal(other, [1, 2])


def test_autocast_changes_what_ops_see_and_not_what_is_stored(w):
    fixed = Variable([1.0], autocast=False)
    with scoped(autocast="bfloat16"):
        assert ((w * 2).dtype, (fixed * 2).dtype) == ("bfloat16", "float32")
        w.assign_add(2.0**-12)
        assert_array_equal(ops.cast(w, "float32"), [1 + 2.0**-12, 2 + 2.0**-12])


def test_the_narrow_copy_follows_every_change(w, run):
    w.keep_narrow_copy("float16")
    narrowed = run(lambda: ops.cast(w, "float16") + 0)
    w.assign([3, 4])
    assert_array_equal(narrowed(), [3, 4])
    run(lambda: w.assign_add(1))()
    assert_array_equal(narrowed(), [4, 5])


def test_a_wrong_shape_changes_nothing(w):
    with pytest.raises(ValueError, match=r"shape \(2,\), but was assigned shape \(3,\)"):
        w.assign([1, 2, 3])
    assert_array_equal(w, [1, 2])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"initializer": ops.ones}, "needs a `shape`"),
        ({"initializer": ops.ones, "shape": (None, 2)}, "fully known"),
        ({"initializer": 1, "name": "a/b"}, "cannot contain"),
        ({"initializer": 2**40}, "int64"),
    ],
)
def test_refusals(arguments, message):
    with pytest.raises(ValueError, match=message):
        Variable(**arguments)


def test_overwriting_with_the_gradient_is_refused(w):
    with pytest.raises(ValueError, match="`overwrite_with_gradient` is not supported"):
        w.overwrite_with_gradient = True


def test_waiting_initializers_run_only_for_what_is_read_or_left_blank(device):
    generator = mila.random.SeedGenerator(0)
    start = int(generator.state)
    with initializers_waiting():
        assigned, read, left = (
            Variable(mila.initializers.RandomNormal(seed=generator), (2, 3), "float32") for _ in range(3)
        )
        assert not Variable(lambda shape, dtype: np.ones(shape), (2,), "float32").is_blank
        assigned.assign(np.ones((2, 3)))
        assert int(generator.state) == start
        first = read.numpy()
        assert left.is_blank
    assert int(generator.state) == start + 2
    np.testing.assert_array_equal(read.numpy(), first)
    assert assigned.context.device == left.context.device == device


def test_blocks_may_be_transposed_and_of_another_dtype(device):
    values = np.arange(2 * 3 * 40, dtype="float64").reshape(40, 2, 3).transpose(1, 2, 0)
    w = Variable(np.zeros(values.shape), dtype="float32")
    w.keep_narrow_copy("float16")
    before = w.value
    for start in (0, 17, 34):
        w.assign_block((0, 0, start), values[..., start : start + 17], mila.backend.policy.get_context())
    np.testing.assert_array_equal(w.numpy(), values)
    np.testing.assert_array_equal(w.narrow.numpy(), values)
    assert not before.numpy().any()
