"""Checks of a regression fit."""

from bhsplines.regression.checks.findings import Check

__all__ = ["Check"]
