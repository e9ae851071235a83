"""Train one recipe at many settings, and choose among the results."""
