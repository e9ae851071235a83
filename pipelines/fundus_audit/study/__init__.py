"""The reader study: its cases, its web app and its statistics."""
