"""Regions, one photograph's scores, and intervals over a cohort."""
