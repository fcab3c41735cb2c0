"""Takes the bodies of loops and branches through the passes, and moves work out of them."""

from mila.compiler.passes.control.bodies import finish, rebuild

__all__ = ["finish", "rebuild"]
