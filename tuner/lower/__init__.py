"""Schedule tree to loop IR."""
