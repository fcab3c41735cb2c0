"""Where a pipeline's random numbers come from: the seed of a stage, and the key of a pass."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mila.random import seeds


def draw_seed(rng: np.random.Generator) -> int:
    return int(rng.integers(1 << 53))


class Pass(NamedTuple):
    """One reading of a stage. It starts with the number of the whole pass, and `repeat` and its kin add to it."""

    key: tuple[int, ...]
    within_part: tuple[int, ...] | None = None
    """The same, counted from the nearest `take`, `skip` or `shard`."""
    is_split: bool = False
    """It is that of an inner dataset, in a stage that is split."""

    def inner(self, number: int) -> "Pass":
        within_part = None if self.within_part is None else (*self.within_part, number)
        return Pass((*self.key, number), within_part, self.is_split)

    def of_part(self) -> "Pass":
        return Pass(self.key, FIRST.key, self.is_split)


FIRST = Pass((0,))


class Chance:
    """Belongs to a stage that is random, or that may be. All datasets that are made from that stage share it."""

    def __init__(self, seed: int | None = None) -> None:
        self.seed = draw_seed(seeds.host_rng(seed))
        self.passes = 0
        self.is_split = False
        """Its elements have been parted by their places. For those parts it keeps one order, or they would overlap."""
        self.files: list[str] | None = None
        """What it shuffles, if it is that of a `list_files` without a seed."""

    def key_of_order(self, pass_: Pass) -> tuple[int, ...]:
        """For the draws that decide which element comes where."""
        return pass_.within_part if (self.is_split or pass_.is_split) and pass_.within_part else pass_.key

    def generator(self, pass_: Pass) -> np.random.Generator:
        return np.random.default_rng([self.seed, *self.key_of_order(pass_)])


def upcoming_pass(chances: Sequence[Chance]) -> int:
    return max((chance.passes for chance in chances), default=0)


def begin_pass(chances: Sequence[Chance]) -> int:
    """The number of a pass that none of these stages has had. It is one for all, so equal seeds give equal orders."""
    number = upcoming_pass(chances)
    for chance in chances:
        chance.passes = number + 1
    return number


def pair_files(chances: Sequence[Chance]) -> None:
    """Lists of files that are zipped, such as images and their masks, are shuffled alike."""
    lists = [chance for chance in chances if chance.files is not None]
    for chance in lists[1:]:
        if chance.files != lists[0].files and not chance.is_split:
            chance.seed = lists[0].seed


def state_of(chances: Sequence[Chance]) -> list[list[int]]:
    return [[chance.seed, chance.passes] for chance in chances]


def restore(chances: Sequence[Chance], state: list[list[int]]) -> None:
    for chance, (seed, passes) in zip(chances, state, strict=False):
        chance.seed, chance.passes = seed, passes
