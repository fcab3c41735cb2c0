"""`Stage`: how a dataset's elements are read, and what is known of them beforehand."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import Any

from mila.data.pipeline.chance import FIRST, Chance, Pass
from mila.data.pipeline.functions import Function
from mila.data.pipeline.loading import Stream, beside, loaded
from mila.data.pipeline.pending import Pending
from mila.data.pipeline.specs import first_length

USUAL_AHEAD = 2
_SAMPLED = 4


@dataclass(frozen=True)
class Stage:
    read: Callable[[Pass], Iterator[Pending]]
    count: int
    spec: Callable[[], Any]
    is_spec_sampled: bool = False
    """Finding the spec runs a function of the user's."""
    chances: tuple[Chance, ...] = ()
    """Its own, and those of all stages before it."""
    is_stateful: bool = False
    """A function in it or before it is, so it must not be read ahead, on another thread, or in part."""
    ahead: int = 0
    """How many elements `prefetch` has asked for."""
    batch_size: int | None = None
    is_whole: bool = False
    """Each element has exactly `batch_size` rows."""
    origins: tuple[Callable[[], Any], ...] = ()
    """Give samples of the data that it starts from, and which part it takes. They run no function of the user's."""

    @property
    def rows(self) -> int | None:
        """How many each element has, if that is known without running a function."""
        if self.is_whole:
            return self.batch_size
        return None if self.is_spec_sampled else first_length(self.spec())

    def then(self, read: Callable[..., Iterator[Pending]], *settings: Any, **changes: Any) -> Stage:
        """The stage that reads by `read(self, *settings, pass_)`."""
        changes.setdefault("is_whole", self.is_whole and "spec" not in changes)
        return replace(self, read=partial(read, self, *settings), ahead=min(self.ahead, USUAL_AHEAD), **changes)

    def calling(self, function: Function, *more: Chance) -> Stage:
        chances = tuple(dict.fromkeys((*self.chances, function.chance, *more)))
        return replace(self, chances=chances, is_stateful=self.is_stateful or function.is_stateful)

    @staticmethod
    def of_several(
        parents: Sequence[Stage], read: Callable[..., Iterator[Pending]], count: int, spec: Callable[[], Any]
    ) -> Stage:
        return Stage(
            partial(read, parents),
            count,
            spec,
            is_spec_sampled=any(parent.is_spec_sampled for parent in parents),
            chances=tuple(dict.fromkeys(chance for parent in parents for chance in parent.chances)),
            is_stateful=any(parent.is_stateful for parent in parents),
            ahead=min(max(parent.ahead for parent in parents), USUAL_AHEAD),
            batch_size=parents[0].batch_size,
            origins=tuple(dict.fromkeys(origin for parent in parents for origin in parent.origins)),
        )

    def load(self, pendings: Iterable[Pending]) -> Stream[Any]:
        """Its pending elements, or what is made of them, as far ahead as it allows."""
        if self.is_stateful:
            return loaded(pendings, ahead=0)
        return beside(loaded(pendings), self.ahead) if self.ahead else loaded(pendings)

    def elements(self, pass_: Pass) -> Stream[Any]:
        return self.load(self.read(pass_))

    def samples(self) -> list[Any]:
        """Its first few elements, which tell what a function makes of them."""
        if not (elements := list(loaded(islice(self.read(FIRST), _SAMPLED)))):
            raise ValueError("This dataset is empty, so nothing shows what its function gives.")
        return elements
