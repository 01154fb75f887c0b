"""Index and value expressions, loop statements, and reasoning about them."""
