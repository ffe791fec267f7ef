"""Dependent rows: group effects, clusters and time order. See docs/method.md."""
