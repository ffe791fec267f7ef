"""Diffusions seen at discrete times: their inputs, samplers, fit, checks and plots."""
