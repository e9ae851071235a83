"""One file for each analysis: its table, a photograph's rows, and the cohort's summary."""
