"""One reader per dataset layout, with splits, duplicates and the generated sample."""
