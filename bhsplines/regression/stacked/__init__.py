"""Regressions of one shape, taken through the stages of a fit as arrays. See docs/method.md."""
