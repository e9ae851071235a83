"""Intervals, contrasts and verdicts."""
