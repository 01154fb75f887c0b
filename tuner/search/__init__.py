"""Derives a task's space of schedules and explores it."""
