"""Plots of a regression. Each returns a Matplotlib `Figure`, and importing one loads Matplotlib."""
