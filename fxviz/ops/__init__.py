"""What an operator is."""
