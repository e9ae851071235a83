"""From a recipe and a dataset to a model bundle."""
