"""The loops of one nest. Start at `nests.py`."""
