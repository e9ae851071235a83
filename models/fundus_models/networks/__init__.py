"""Graders, segmenters and their preparation for inference."""
