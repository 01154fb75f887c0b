"""Checks and times candidates in a child process."""
