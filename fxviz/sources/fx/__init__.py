"""Reads live FX objects. Importing this package imports torch."""
