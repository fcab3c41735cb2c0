"""Loops and branches as nodes: their bodies, how those are traced, and their gradients."""

from mila.graph.control import gradients
from mila.graph.control.body import Body, replay
from mila.graph.control.building import Branches, Inside, Loop
from mila.graph.control.nodes import Control, branch, repeat, scan

__all__ = ["Body", "Branches", "Control", "Inside", "Loop", "branch", "gradients", "repeat", "replay", "scan"]
