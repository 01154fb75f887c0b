"""The database and tuning logs."""
