"""The `build` and `export` commands. Each file runs a user's script for the package of its name in `artifacts`."""
