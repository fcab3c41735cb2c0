"""The gradient of a table, of which a batch touches few rows."""

from mila.backend.core import Spec
from mila.backend.core.contract import contract


@contract()
def sum_rows(updates: Spec, indices: Spec, *, length: int) -> tuple[Spec, Spec]:
    """`rows` and `places`, where `rows[places]` has the bits of a float32 `scatter_add` along the first axis.

    Each index that occurs has a row of its own, and all others have place 0. That row and any spare ones are zeros.
    """
    assert indices.size
    assert updates.shape[: indices.ndim] == indices.shape
    return Spec((1 + indices.size, *updates.shape[indices.ndim :]), "float32"), Spec((length,), "int32")
