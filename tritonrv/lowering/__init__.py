"""Tile IR to loop IR. `pipeline.py` lists the passes in order, and docs/architecture.md walks through them."""
