"""Checks of a regression fit."""

from bhsplines.results.check.findings import Check

__all__ = ["Check"]
