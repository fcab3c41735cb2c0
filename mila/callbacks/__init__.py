"""Hooks into `fit`, `evaluate` and `predict`."""

from mila.callbacks.backup import BackupAndRestore
from mila.callbacks.callback import Callback, LambdaCallback
from mila.callbacks.callback_list import CallbackList
from mila.callbacks.checkpoint import ModelCheckpoint
from mila.callbacks.csv_logger import CSVLogger
from mila.callbacks.history import History
from mila.callbacks.learning_rate import LearningRateScheduler, ReduceLROnPlateau
from mila.callbacks.progress import ProgbarLogger
from mila.callbacks.stopping import EarlyStopping, TerminateOnNaN
from mila.callbacks.tensorboard import TensorBoard

__all__ = [
    "BackupAndRestore",
    "CSVLogger",
    "Callback",
    "CallbackList",
    "EarlyStopping",
    "History",
    "LambdaCallback",
    "LearningRateScheduler",
    "ModelCheckpoint",
    "ProgbarLogger",
    "ReduceLROnPlateau",
    "TensorBoard",
    "TerminateOnNaN",
]
