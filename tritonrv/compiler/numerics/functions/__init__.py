"""The math functions, each written in primitive ops. `../expansion.py` lists them."""
