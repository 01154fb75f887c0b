"""The REST service. Its routes are public; its Python names are internal."""
