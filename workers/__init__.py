"""The service's workers and runners, and their messages to the tracker. Internal."""
