"""Running scripts and libraries that were written for a GPU. `redirect.py` switches the other files on."""
