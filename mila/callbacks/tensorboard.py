"""Logs for TensorBoard."""

import os
import time
from typing import Any

import numpy as np

from mila import checks, registry
from mila.callbacks.callback import LogReader, Logs, Periodic, Reporter, is_numeric
from mila.extras import require
from mila.graph import shards


class TensorBoard(Periodic, Reporter):
    """Writes each epoch's logs under `log_dir`, the running logs every `update_freq` steps, and histograms of the
    weights every `histogram_freq` epochs. It needs the `tensorboard` extra.
    """

    remembered = ("_batches_seen",)

    def __init__(
        self,
        log_dir: str | os.PathLike[str] = "logs",
        histogram_freq: int = 0,
        write_graph: bool = True,
        write_images: bool = False,
        write_steps_per_second: bool = False,
        update_freq: int | str = "epoch",
        profile_batch: int | str | tuple[int, int] = 0,
        embeddings_freq: int = 0,
        embeddings_metadata: str | dict[str, str] | None = None,
    ) -> None:
        checks.unsupported(
            self,
            write_images=write_images,
            profile_batch=profile_batch or None,
            embeddings_freq=embeddings_freq or None,
            embeddings_metadata=embeddings_metadata,
        )
        self.log_dir = os.path.expanduser(log_dir)
        self.histogram_freq = checks.integer(self, "histogram_freq", int(histogram_freq), least=0)
        self.write_graph = write_graph
        self.write_steps_per_second = write_steps_per_second
        self.update_freq = 1 if update_freq == "batch" else update_freq
        self._set_period("update_freq", self.update_freq)
        self._began, self._seen_before = time.perf_counter(), 0
        self._open = require("tensorboardX", "tensorboard").SummaryWriter
        self._writers: dict[str, Any] = {}

    def on_train_begin(self, logs: Logs | None = None) -> None:
        if self.histogram_freq and any(map(shards.is_spread, self.model.weights)):
            raise ValueError("TensorBoard runs on rank 0, which lacks the sharded weights. Leave out `histogram_freq`.")
        # An override of `summary` seldom takes `print_fn`.
        if self.write_graph and self.model.built and registry.is_own(self.model.summary):
            lines: list[str] = []
            self.model.summary(print_fn=lines.append)
            self._writer("train").add_text("model", "\n".join(f"    {line}" for line in lines), 0)

    def on_epoch_begin(self, epoch: int, logs: Logs | None = None) -> None:
        self._began, self._seen_before = time.perf_counter(), self._batches_seen

    def on_epoch_end(self, epoch: int, logs: Logs | None = None) -> None:
        logs = dict(logs or {})
        if self.model.optimizer is not None:
            logs.setdefault("learning_rate", float(self.model.optimizer.learning_rate))
        for name, value in (logs | self._speed()).items():
            run = "validation" if name.startswith("val_") else "train"
            self._add_scalar(run, f"epoch_{name.removeprefix('val_')}", value, epoch)
        if self.histogram_freq and epoch % self.histogram_freq == 0:
            for weight in self.model.weights:
                values = weight.numpy().astype("float64")
                if (finite := values[np.isfinite(values)]).size:
                    self._writer("train").add_histogram(f"{weight.path}/histogram", finite, epoch, bins=30)
        for writer in self._writers.values():
            writer.flush()

    def on_test_end(self, logs: Logs | None = None) -> None:
        steps = 0 if self.model.optimizer is None else int(self.model.optimizer.iterations)
        for name, value in (logs or {}).items():
            self._add_scalar("validation", f"evaluation_{name}_vs_iterations", value, steps)

    def on_train_end(self, logs: Logs | None = None) -> None:
        self.after_run()

    def _on_period(self, batch: int, logs: LogReader) -> None:
        for name, value in (logs() | self._speed()).items():
            self._add_scalar("train", f"batch_{name}", value, self._batches_seen)

    def _speed(self) -> Logs:
        """In the epoch so far."""
        if not self.write_steps_per_second:
            return {}
        steps, seconds = self._batches_seen - self._seen_before, time.perf_counter() - self._began
        return {"steps_per_second": steps / seconds}

    def _add_scalar(self, run: str, tag: str, value: Any, step: int) -> None:
        if is_numeric(value) and np.ndim(value) == 0:
            self._writer(run).add_scalar(tag, float(value), step)

    def _writer(self, run: str) -> Any:
        if run not in self._writers:
            # Writers are told apart by the second in which they opened, unless they have a suffix.
            self._writers[run] = self._open(os.path.join(self.log_dir, run), filename_suffix=f".{time.time_ns()}")
        return self._writers[run]

    def after_run(self) -> None:
        super().after_run()
        while self._writers:
            self._writers.popitem()[1].close()
