from ..files import AnyPath, check_writable, real_path, write

__all__ = ["AnyPath", "check_writable", "real_path", "write"]
