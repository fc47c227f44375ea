"""Plain records and their codec. Nothing here knows torch, a notebook or a browser."""
