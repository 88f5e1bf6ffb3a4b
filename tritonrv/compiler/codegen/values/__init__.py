"""The value of one element of a tile, or of one strip of them. Start at `elements.py`."""
