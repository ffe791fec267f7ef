"""Frames, kernels and the chain driver."""

from bhsplines.samplers import moves, reversible_jump
from bhsplines.samplers.chains import Chains
from bhsplines.samplers.diagnostics import diagnose
from bhsplines.samplers.frames import find_frames
from bhsplines.samplers.sweep import Sweep, Tuning
from bhsplines.samplers.whitened import WhitenedRegression

__all__ = [
    "Chains",
    "Sweep",
    "Tuning",
    "WhitenedRegression",
    "diagnose",
    "find_frames",
    "moves",
    "reversible_jump",
]
