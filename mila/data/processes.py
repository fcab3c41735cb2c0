"""Worker processes that end with their trainer, and that behave as forked ones however they were started."""

import os
import pickle
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import Executor
from functools import partial
from typing import Any

from mila.backend.policy import get_device
from mila.data.reach import reachable
from mila.defaults import defaults

_SECONDS_PER_LOOK = 0.2


def start(prepare: Callable[[], None], workers: int) -> Executor:
    """Each process first calls `prepare`."""
    import multiprocessing
    from concurrent.futures import ProcessPoolExecutor

    if (method := multiprocessing.get_start_method()) != "fork":
        prepare = partial(_inherit, defaults, get_device(), _shared_pickle(prepare, method))
    return ProcessPoolExecutor(workers, initializer=_begin, initargs=(prepare,))


def _shared_pickle(prepare: Callable[[], None], method: str) -> Any:
    """It holds the code of classes that no module has, such as a notebook's.

    It lies in shared memory, since Python would wait for ever to send so much to a worker that fails as it starts.
    """
    from multiprocessing import RawArray

    import cloudpickle

    try:
        pickled = cloudpickle.dumps(prepare)
    except (TypeError, pickle.PicklingError) as error:
        raise TypeError(
            f"Worker processes start by {method!r} here, so each needs a copy of the dataset and of the globals that "
            f"its code names: {error}. Make that object in `__getitem__`, or use `use_multiprocessing=False`."
        ) from error
    shared = RawArray("c", len(pickled))
    memoryview(shared).cast("B")[:] = pickled
    return shared


def _inherit(settings: object, device: str, pickled: Any) -> None:
    """Takes on what a fork would have: the trainer's settings, and the classes of its main program."""
    vars(defaults).update(vars(settings))
    os.environ["MILA_DEVICE"] = device  # `set_device` would open a GPU that most workers never use.
    prepare = pickle.loads(pickled)
    for item in reachable(prepare):
        if isinstance(item, type) and item.__module__ == "__main__":
            setattr(sys.modules["__main__"], item.__name__, item)  # Errors and results go back by their classes' names.
    prepare()


def _begin(prepare: Callable[[], None]) -> None:
    threading.Thread(target=_end_with_parent, daemon=True).start()
    prepare()


def _end_with_parent() -> None:
    """A trainer that is killed cannot end its workers.

    Its other children may keep the pipe open by which `is_alive` tells, so a new parent counts as a sign too.
    """
    from multiprocessing import parent_process

    trainer, parent = parent_process(), os.getppid()
    while trainer is not None and trainer.is_alive() and os.getppid() == parent:
        time.sleep(_SECONDS_PER_LOOK)
    os._exit(1)
