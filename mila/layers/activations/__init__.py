"""Activations as layers."""

from mila.layers.activations.rectifiers import ELU, LeakyReLU, PReLU, ReLU
from mila.layers.activations.softmax import Softmax

__all__ = ["ELU", "LeakyReLU", "PReLU", "ReLU", "Softmax"]
