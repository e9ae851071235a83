"""`segment --adapt`: fine-tune a segmenter on a cohort that has grades, so its healthy eyes stay clean."""
