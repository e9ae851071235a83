"""Predict and store masks for a cohort."""
