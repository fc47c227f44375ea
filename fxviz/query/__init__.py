"""Search, tables and reports."""
