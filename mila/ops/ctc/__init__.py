"""Connectionist temporal classification (Graves et al., 2006), for labels that are not aligned with the frames.

A path has a class for each frame. It spells the labels that are left when repeats are merged and blanks are dropped.
"""

from mila.ops.ctc.decoding import ctc_decode
from mila.ops.ctc.loss import ctc_loss

__all__ = ["ctc_decode", "ctc_loss"]
