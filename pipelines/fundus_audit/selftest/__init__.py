"""Measure the verdict itself, on models whose shortcuts are known because they were planted."""
