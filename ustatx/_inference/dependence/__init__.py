"""Inference on time series and clustered rows."""
