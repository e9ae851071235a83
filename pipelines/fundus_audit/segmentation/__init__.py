"""Predict masks for a cohort, and judge a segmenter against experts."""
