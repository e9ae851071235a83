"""Single photographs: what is known of each, which ones get pictures, and how those are stored."""
