"""Row sources: matrices that are read one block of rows at a time."""
