from .change import follow

__all__ = ["follow"]
