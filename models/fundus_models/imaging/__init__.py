"""Decoding, the retina's outline, geometry and preprocessing. Nothing here imports torch."""
