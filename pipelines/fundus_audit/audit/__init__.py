"""The audit: explain each photograph, score the maps, and summarise the cohort."""
