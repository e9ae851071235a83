"""The tests behind the verdict: which photographs get them, the edited copies, and what the answers show."""
