"""The reader of `.pt2` files."""

from __future__ import annotations

import zipfile
from typing import Any

from ...model.contents import Contents
from ...model.errors import FxvizError
from ...model.request import Request
from .. import System
from ..reader import File, Reader


class Pt2File(Reader):
    def takes(self, source: Any) -> bool:
        return isinstance(source, File) and bool(source.members)

    def read(self, source: File, request: Request) -> Contents | None:
        from .archive import programs_in, read_pt2

        try:
            with zipfile.ZipFile(source.path) as archive:
                return read_pt2(archive) if programs_in(archive) else None
        except FxvizError as error:
            raise type(error)(f"{source.name} is refused: {error}") from None
        except Exception as error:
            raise source.damaged(error) from error


SYSTEM = System(Pt2File())
