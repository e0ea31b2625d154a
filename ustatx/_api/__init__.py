"""The functions and results that `ustatx` exports."""
