"""Run folders: resuming, and the result tables."""
