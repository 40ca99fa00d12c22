"""Latent structures: how the hidden component of each row is drawn."""
