"""Says which layers are quantised, and which of them quantisation hurt."""
