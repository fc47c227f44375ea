"""Ways to look at a Document: a notebook widget and files."""
