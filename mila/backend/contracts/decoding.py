"""What a step of decoding needs beside products. B is the batch, T the new tokens and S the slots of a cache."""

from mila.backend.contracts.attention import multi_head_attention
from mila.backend.core import Spec
from mila.backend.core.contract import contract, require


@contract()
def cached_attention(
    q: Spec, cache: Spec, starts: Spec, mask: Spec | None, *, scale: float, cap: float = 0.0, window: int = 0
) -> Spec:
    """Causal attention of `q` (B, T, heads, D) to the keys and values in `cache` (B, S, 2, groups, D).

    `starts` (B, 1) gives the slot of each row's first query. A query sees the slots up to its own, and with a `window`
    only so many of them. Slots after the last query's are never read, so they cost nothing and may hold anything.
    A query past the last slot counts as being in that one. `mask`, `scale` and `cap` are as in `multi_head_attention`.
    """
    require(starts.dtype == "int32" and starts.shape == (q.shape[0], 1), f"Expected int32 (B, 1), but got {starts}.")
    result: Spec = multi_head_attention.infer(q, cache, None, mask, None, None, scale=scale, causal=True, dropout=0.0)
    return result


@contract()
def cutoff(distances: Spec, weights: Spec | None, goal: Spec) -> Spec:
    """The least distance of each row up to which the weights reach `goal`, or else infinity: (B, V) -> (B, 1).

    Distances are float32 and not negative. The weights, which are 1 if absent, and the scalar `goal` are int32. So
    their sums are exact in any order, and kernels find the answer digit by digit, from histograms, without sorting.
    """
    require(distances.dtype == "float32" and distances.ndim == 2, f"Expected float32 rows, but got {distances}.")
    require(
        str(goal) == "int32[]" and (weights is None or (weights.dtype, weights.shape) == ("int32", distances.shape)),
        f"Expected an int32 weight for each of {distances}, and one goal, but got {weights} and {goal}.",
    )
    return Spec((distances.shape[0], 1), "float32")
