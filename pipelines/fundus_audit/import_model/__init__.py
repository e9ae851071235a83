"""Make a bundle of a user's own grader, and show that it is the same model."""
