"""The schedule tree, the steps that transform it, and their stored form."""
