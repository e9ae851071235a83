"""From a file's bytes to a network's outputs."""
