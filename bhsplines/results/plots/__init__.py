"""Plots of fits. Each returns a Matplotlib `Figure`; importing this package's modules loads Matplotlib."""
