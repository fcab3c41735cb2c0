"""Hooks into `fit`, `evaluate` and `predict`."""

from mila.callbacks.averages import SwapEMAWeights as SwapEMAWeights
from mila.callbacks.backup import BackupAndRestore as BackupAndRestore
from mila.callbacks.callback import Callback as Callback
from mila.callbacks.callback import LambdaCallback as LambdaCallback
from mila.callbacks.callback_list import CallbackList as CallbackList
from mila.callbacks.checkpoint import ModelCheckpoint as ModelCheckpoint
from mila.callbacks.csv_logger import CSVLogger as CSVLogger
from mila.callbacks.history import History as History
from mila.callbacks.learning_rate import LearningRateScheduler as LearningRateScheduler
from mila.callbacks.learning_rate import ReduceLROnPlateau as ReduceLROnPlateau
from mila.callbacks.progress import ProgbarLogger as ProgbarLogger
from mila.callbacks.stopping import EarlyStopping as EarlyStopping
from mila.callbacks.stopping import TerminateOnNaN as TerminateOnNaN
from mila.callbacks.tensorboard import TensorBoard as TensorBoard

__all__ = [name for name in dir() if callable(globals()[name])]
