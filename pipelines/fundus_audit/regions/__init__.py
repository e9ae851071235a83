"""The regions that heatmaps are scored against."""
