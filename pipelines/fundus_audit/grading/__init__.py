"""Judge graders against labels."""
