"""Errors, targets, settings, and the trial and record types."""
