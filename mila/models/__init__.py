"""Models: layers that can be trained and saved."""

from mila import registry
from mila.layers import symbolic
from mila.models.cloning import clone_model
from mila.models.control.layer import ControlFlow
from mila.models.control.recording import RECORDERS
from mila.models.model import Functional, Model
from mila.models.sequential import Sequential
from mila.saving import load_model, model_from_json, save_model

__all__ = ["Model", "Sequential", "clone_model", "load_model", "model_from_json", "save_model"]

registry.register_builtins("", {"Model": Model, "Sequential": Sequential})
registry.register_builtins("src.models.functional", {"Functional": Functional})
registry.register_builtins("layers", {"Model": Model, "Sequential": Sequential, "Functional": Functional})
registry.register_builtins("layers", {"ControlFlow": ControlFlow})
symbolic.RECORDERS.update(RECORDERS)
