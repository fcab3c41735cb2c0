"""Input pipelines, with the names of `tf.data`."""

from mila.data.dataset import AUTOTUNE, Dataset
from mila.data.pipeline.counts import INFINITE_CARDINALITY, UNKNOWN_CARDINALITY
from mila.data.pipeline.specs import TensorSpec

__all__ = ["AUTOTUNE", "INFINITE_CARDINALITY", "UNKNOWN_CARDINALITY", "Dataset", "TensorSpec"]
