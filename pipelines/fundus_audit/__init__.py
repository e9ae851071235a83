"""From a dataset to an answer."""
