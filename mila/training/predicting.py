"""The loop of `predict`."""

from contextlib import closing
from typing import Any

import numpy as np

from mila import tree
from mila.callbacks.callback import Logs
from mila.callbacks.callback_list import CallbackList
from mila.data.loader import Loader
from mila.data.packing import Predictions
from mila.training.batch_hooks import BatchHooks
from mila.training.steps import Steps


def predict(steps: Steps, loader: Loader, callbacks: CallbackList) -> Predictions:
    """The outputs for all batches, joined."""
    model = steps.model
    hooks = BatchHooks(callbacks.callbacks, "predict", model.steps_per_execution)
    results: list[Predictions] = []
    reported = 0

    def unreported() -> Logs:
        nonlocal reported
        group, reported = results[reported:], len(results)
        return {"outputs": _joined(group)}

    if model.stop_predicting:  # A needless assignment may make programs compare what they read.
        model.stop_predicting = False
    callbacks.on_predict_begin()
    with closing(loader.epoch(lambda _: 1)) as epoch:
        for number, batches in enumerate(epoch):
            hooks.before(number)
            results.append(steps.predict(batches.data))
            hooks.after(number, 1, unreported)
            if model.stop_predicting:
                break
    hooks.end_group(unreported)
    hooks.after_last()
    loader.end_epoch()
    callbacks.on_predict_end()
    outputs: Predictions = tree.map_structure(loader.source.in_given_order, _joined(results), none_is_leaf=False)
    return outputs


def _joined(results: list[Predictions]) -> Any:
    return results[0] if len(results) == 1 else tree.map_structure(_join, *results, none_is_leaf=False)


def _join(*batches: Any) -> Any:
    if len(shapes := {np.shape(batch)[1:] for batch in batches}) > 1:
        raise ValueError(
            f"`predict` cannot join outputs whose rows differ in shape: {sorted(shapes)[:4]}. "
            "Pad the batches alike, or call `predict_on_batch` on each."
        )
    return np.concatenate([np.atleast_1d(batch) for batch in batches])
