"""Facts about a kernel. Nothing in this package changes the IR."""
