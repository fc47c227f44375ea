"""Reads the JSON of a saved ExportedProgram, as a `.pt2` and an ETRecord hold it.

Nothing here imports torch, reads a weight or runs any part of the file.
"""
