"""Chooses each layer's precision within a tolerance, by errors that it measures on samples."""
