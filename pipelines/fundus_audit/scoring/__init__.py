"""Per-photograph measures."""
