"""Intervals, null distributions, tests and power. Nothing here knows a kernel."""
