"""Decides which tiles are materialised, which roots share a nest, and what each nest's loops are."""
