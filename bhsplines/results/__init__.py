"""Fits: summaries, prediction, diagnostics, plots and storage."""
