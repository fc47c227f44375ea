"""Which nodes of one graph became which of the next, and the recorder that watches it happen."""
