"""Heteroskedastic regression: its stages, its fit, prediction, checks and plots."""
