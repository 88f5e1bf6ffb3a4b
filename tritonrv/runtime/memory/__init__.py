"""A launch's memory: finding it on the host, copying it, and laying it out on the device."""
