"""The column encoder, which turns data frames into rows."""
