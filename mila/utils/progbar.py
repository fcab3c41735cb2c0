"""`Progbar`: the progress bar of `fit`, for loops of the user's own."""

from collections import Counter
from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike

from mila.callbacks.progress import open_bar
from mila.defaults import defaults


class Progbar:
    """A progress bar for your own loop. It shows the running means of values, or the latest of `stateful_metrics`."""

    def __init__(
        self,
        target: int | None,
        width: int = 20,
        verbose: int = 1,
        interval: float = 0.05,
        stateful_metrics: Iterable[str] | None = None,
        unit_name: str = "step",
    ) -> None:
        self.target, self.verbose, self.stateful_metrics = target, verbose, set(stateful_metrics or ())
        self._seen = 0
        self._shown: dict[str, float] = {}
        self._steps: Counter[str] = Counter()
        self._bar = open_bar(
            total=target,
            unit=unit_name,
            disable=not (verbose and defaults.prints),
            mininterval=interval if verbose == 1 else float("inf"),
            bar_format=f"{{n_fmt}}/{{total_fmt}} {{bar:{width}}} {{elapsed}}, {{rate_fmt}}{{postfix}}",
        )

    def update(
        self, current: int, values: Iterable[tuple[str, ArrayLike]] | None = None, finalize: bool | None = None
    ) -> None:
        """Moves to step `current`, with pairs of a name and its value for the steps since the last update."""
        steps, self._seen = current - self._seen, current
        weight = max(steps, 1)
        for name, value in values or ():
            self._steps[name] += weight
            latest, share = float(np.mean(np.asarray(value))), weight / self._steps[name]
            mean = share * latest + (1 - share) * self._shown.get(name, 0)
            self._shown[name] = latest if name in self.stateful_metrics else mean
        postfix = ", ".join(f"{name}: {value:.4g}" for name, value in self._shown.items())
        self._bar.set_postfix_str(postfix, refresh=False)
        self._bar.update(steps)
        if finalize or (finalize is None and self.target is not None and current >= self.target):
            self._bar.close()

    def add(self, n: int, values: Iterable[tuple[str, ArrayLike]] | None = None) -> None:
        """Moves on by `n` steps."""
        self.update(self._seen + n, values)
