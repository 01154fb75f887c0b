"""Celery tasks that advance tuning jobs. Internal."""
