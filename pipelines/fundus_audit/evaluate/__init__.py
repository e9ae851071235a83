"""Judge graders against labels, and segmenters against experts."""
