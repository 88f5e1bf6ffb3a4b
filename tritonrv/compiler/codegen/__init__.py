"""Writes the loop IR of scheduled nests."""
