"""Writes this process's own `TORCH_TRACE` log, which is quicker than starting another."""

import contextlib
import logging

from torch._logging._internal import TorchLogsFormatter


@contextlib.contextmanager
def logged_to(path):
    """To be entered inside `fxviz.record()`, which makes torch log at all."""
    logger, handler = logging.getLogger("torch.__trace"), logging.FileHandler(path)
    handler.setFormatter(TorchLogsFormatter(trace=True))
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        handler.close()
