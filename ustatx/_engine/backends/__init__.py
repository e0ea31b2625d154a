"""Back ends, which execute operations by visiting every pair."""
