"""Turn a user's own network into a grader, refusing whatever would be audited wrongly."""
