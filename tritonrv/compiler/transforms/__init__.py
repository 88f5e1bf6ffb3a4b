"""The passes from tile IR to tile IR. `pipeline.py` has their order, and `scratch.py` holds helpers that they share."""
