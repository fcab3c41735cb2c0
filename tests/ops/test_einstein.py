"""The work that `einsum` makes: the order of three or more operands, and sums in the place of thin products."""

import numpy as np
import pytest

import mila
from mila import ops
from mila.graph.scope import scoped
from tests.compiler.comparison import nodes_of

RANDOM = np.random.default_rng(0)


def shapes_made(subscripts, *shapes, **settings):
    nodes = []
    with scoped(observers=(nodes.append,), **settings):
        ops.einsum(subscripts, *(np.ones(shape, "float32") for shape in shapes))
    return [x.shape for node in nodes for x in node.outputs if x is not None]


@pytest.mark.parametrize(
    "subscripts, shapes",
    [("ab,bc,c->a", [(50, 2), (2, 50), (50,)]), ("a,ab,bc->c", [(50,), (50, 2), (2, 50)])],
)
def test_no_large_product_is_made_on_the_way(subscripts, shapes):
    assert max(map(np.prod, shapes_made(subscripts, *shapes))) <= 100


@pytest.mark.parametrize("subscripts", ["ab,cd,bc,de->ea", "ab,ab,ab,ac,ad,c,d->b", "a,b,c->cab", "aa,ab,,bc->c"])
def test_any_order_gives_numpys_values(subscripts):
    lengths = dict(zip("abcde", (2, 7, 3, 5, 4), strict=True))
    terms = subscripts.partition("->")[0].split(",")
    operands = [np.float32(RANDOM.uniform(0.5, 1, [lengths[label] for label in term])) for term in terms]
    np.testing.assert_allclose(ops.einsum(subscripts, *operands), np.einsum(subscripts, *operands), rtol=1e-5)


def test_a_trace_for_all_sizes_has_one_order():
    def made(**settings):
        lopsided = [(2, 3), (3, 7), (7, 50)], [(50, 3), (3, 7), (7, 2)]
        return [shapes_made("ab,bc,cd->ad", *shapes, **settings) for shapes in lopsided]

    (wide, tall), (general_wide, general_tall) = made(), made(sizes_stand_in=True)
    assert (2, 7) in wide and (3, 2) in tall
    assert (2, 7) in general_wide and (50, 7) in general_tall


def test_an_unknown_axis_stays_unknown():
    x = mila.Input((None, 4))
    y = ops.einsum("bti,ij,bsj->bts", x, np.eye(4, dtype="float32"), x)
    assert y.shape == (None, None, None)
    assert mila.Model(x, y)(np.ones((2, 9, 4))).shape == (2, 9, 9)


@pytest.mark.parametrize("subscripts", ["abcd,abc->abd", "ca,bdca->dab", "abc,cab->b", "abcd,db->cb"])
def test_a_batch_of_matrices_times_vectors_is_a_sum(subscripts, device):
    lengths = dict(zip("abcd", (2, 7, 3, 5), strict=True))
    terms = subscripts.partition("->")[0].split(",")
    operands = [np.float32(RANDOM.uniform(0.5, 1, [lengths[label] for label in term])) for term in terms]
    function = mila.jit(lambda *operands: ops.einsum(subscripts, *operands))
    np.testing.assert_allclose(function(*operands), np.einsum(subscripts, *operands), rtol=1e-5)
    assert "matmul" not in {node.op.name for node in nodes_of(function, *operands)}
