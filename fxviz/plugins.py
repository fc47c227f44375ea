"""What another package needs to add a source to fxviz.

Subclass `Reader`, build graphs with `GraphBuilder`, and either call `register` or name the class
in an entry point of the group `fxviz.readers`. The manual's page on plug-ins has a whole example.
"""

from .ops.builder import GraphBuilder
from .readers.reader import File, Reader
from .registry import register

__all__ = ["File", "GraphBuilder", "Reader", "register"]
