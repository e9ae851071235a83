"""An audit's summary as a page, as text and as tables."""
