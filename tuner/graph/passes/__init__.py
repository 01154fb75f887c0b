"""Graph passes, one a file. `pipeline.py` orders them."""
