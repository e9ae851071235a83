"""Losses, augmentation, sampling and the training loop."""
