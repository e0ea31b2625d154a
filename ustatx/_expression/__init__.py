"""Expression graphs: summands as formulas that hold no data."""
