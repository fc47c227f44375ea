"""Counts what each op costs."""
