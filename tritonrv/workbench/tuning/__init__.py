"""The `tune` command: a search for the best constexprs of each launch. `search.py` is where it starts."""
