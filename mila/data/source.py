"""`Source`: where batches come from."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterator
from typing import Any, Literal, NamedTuple, TypeAlias

from numpy.typing import NDArray

from mila.compiler.feed import Feed
from mila.data.checksums import checksum
from mila.data.pipeline.chance import draw_seed
from mila.data.shares import Seat, cut
from mila.graph.sharing import Share
from mila.random import seeds


class Batches(NamedTuple):
    """One batch of arrays, or the next `length` batches of a feed, with a `Spec` in the place of each array."""

    data: Any
    length: int = 1
    feed: Feed | None = None
    share: Share | None = None
    """Set if these are only this rank's rows."""
    checksum: int = 0
    """Of what every rank has read for them. The loader adds that of the source."""

    @staticmethod
    def cut_from(whole: Any, seat: Seat | None) -> "Batches":
        """A rank's rows of one batch."""
        rows, share = cut(whole, seat)
        return Batches(rows, share=share, checksum=checksum(whole) if seat and seat.ranks > 1 else 0)


Reading: TypeAlias = Generator[Batches, None, None]


def ignore(_: int) -> None:
    return


def passed_over(batches: Iterator[Any], indices: range, before: Callable[[int], None]) -> int:
    """Takes a batch for each index, and gives the index of the next."""
    for index in indices:
        before(index)
        if next(batches, None) is None:
            return index
    return max(indices.start, indices.stop)


class Source(ABC):
    """The batches of one pass over some data, numbered from zero."""

    is_repeatable = True
    is_cyclic = False
    """Whether an epoch may take more steps than a pass has."""
    needs_seed = False
    shuffle: bool | str = False
    changes: Literal["never", "between epochs", "between steps"] = "never"
    """When a callback may write to the arrays. They are then converted and sent to the device again."""
    dataset: Any = None
    """The user's object, if its code makes the batches, so that the seed alone does not settle them."""
    seat: Seat | None = None
    """Among ranks that share the batches, this one. A source that can load only its rows does so."""

    @property
    @abstractmethod
    def length(self) -> int | None:
        """The number of batches in a pass, if it is known."""

    @abstractmethod
    def sample(self) -> Any:
        """A batch to build the model with. It is not used up."""

    @abstractmethod
    def read(self, seed: int, start: int, stop: int | None) -> Reading:
        """The batches from `start` up to `stop` or the end, in the order that the seed decides."""

    def checksum(self) -> int:
        """Of all that the rows are picked from, if each rank loads only its own."""
        return 0

    def next_seed(self) -> int:
        """Begins a pass."""
        return draw_seed(seeds.host_rng())

    def state(self) -> Any:
        """What its batches follow from beside the seed, as plain data."""
        return None

    def restore(self, state: Any) -> None:
        return

    def close(self) -> None:
        """Ends the workers of a pass that was left open."""
        return

    def expect(self, seed: int) -> None:
        """Gets ready for a pass that will probably have this seed."""
        return

    def skip(self, seed: int, count: int, before: Callable[[int], None] = ignore) -> int:
        """Goes to that batch of a pass, if batches can only be read in turn. It gives the batch at which it then is.

        `before` is told the index of each batch that is to be passed over.
        """
        return count

    def keep(self, steps: int | None) -> None:
        """Prepares for several validations of so many steps, if the batches can be read only once."""
        return

    def on_epoch_begin(self) -> None:
        return

    def on_epoch_end(self) -> None:
        return

    def recall(self, seed: int, index: int) -> tuple[Any, NDArray[Any]] | None:
        """That batch of a pass once more, with the numbers of its rows in the user's arrays, if there are such."""
        return None

    def in_given_order(self, outputs: NDArray[Any]) -> NDArray[Any]:
        """The joined outputs of an unshuffled pass, with their rows in the order of the user's samples."""
        return outputs

    def flaws(self) -> Iterator[str]:
        """The first NaN or infinity of each array, if the data can be searched without using it up."""
        return iter(())


def no_batches() -> ValueError:
    return ValueError("The data is empty: it gave no batches. A generator can be read only once, so make a new one.")
