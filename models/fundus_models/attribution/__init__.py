"""Attribution methods, one to a file."""
