"""The rule for tracing again: a program holds while every Python value that its trace read keeps that value."""

from mila.compiler.reads.explorer import Explorer
from mila.compiler.reads.fingerprints import fingerprint
from mila.compiler.reads.recorder import Recorder, runs_in_each_step
from mila.compiler.reads.values import Reads

__all__ = ["Explorer", "Reads", "Recorder", "fingerprint", "runs_in_each_step"]
