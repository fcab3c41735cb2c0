import pytest

import mila


@pytest.mark.parametrize("leaves", [[1], [1, 2, 3]])
def test_packing_needs_every_leaf_and_no_more(leaves):
    assert mila.tree.pack_sequence_as({"b": 0, "a": [0]}, [1, 2]) == {"b": 2, "a": [1]}
    with pytest.raises(ValueError, match="has 2 leaves"):
        mila.tree.pack_sequence_as({"b": 0, "a": [0]}, leaves)
