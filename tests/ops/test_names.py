from mila import ops
from mila.graph.operators import PUBLIC_OPS


def test_every_public_op_is_offered_once():
    assert set(PUBLIC_OPS) <= {*ops.__all__, *ops.image.__all__, "custom_call"}
    assert len(set(ops.__all__)) == len(ops.__all__)


def test_no_helper_is_offered():
    assert not {"tensor", "Tensor", "public", "contract", "root", "class_scores"} & {*ops.__all__, *ops.nn.__all__}


def test_the_neural_ops_have_a_second_name():
    assert {"relu", "conv", "binary_crossentropy", "one_hot"} <= set(ops.nn.__all__)
    assert all(getattr(ops.nn, name) is getattr(ops, name) for name in ops.nn.__all__)


def test_the_numpy_style_ops_have_a_second_name():
    assert {"add", "einsum", "kaiser", "median", "slogdet", "vectorize"} <= set(ops.numpy.__all__)
    assert all(getattr(ops.numpy, name) is getattr(ops, name) for name in ops.numpy.__all__)
