"""`fxviz diff` compares two files, and fails a build on a regression."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer
from msgspec.structs import asdict

from ..api import compare, load
from ..gate import WORDS, checked_words, difference
from ..model.contents import unique_name
from ..model.errors import FxvizError
from ..report import as_json
from ..views.files import writable
from ..views.options import ViewOptions
from .shared import (
    FAILED,
    File,
    Json,
    Output,
    Source,
    with_progress,
    write_or_open,
)


def diff(
    before: File,
    after: File,
    output: Output = None,
    source: Source = True,
    fail_on: Annotated[
        list[str] | None,
        typer.Option(help=f"Exit with {FAILED} if any got worse: {', '.join(WORDS)}."),
    ] = None,
    json: Json = False,
    markdown: Annotated[bool, typer.Option("--markdown", help="Print Markdown.")] = False,
) -> int:
    """Show what changed between two files, and fail a build on a regression."""
    words = checked_words(fail_on or ())
    if json and markdown:
        raise FxvizError("Pass either --json or --markdown.")
    if output:
        writable(output, (before, after))
    sides = with_progress("Reading", lambda: [load(before), load(after)])
    old, new = (Path(name).name for name in (before, after))
    doc = with_progress(
        "Comparing", lambda: compare({old: sides[0], unique_name(new, [old]): sides[1]})
    )
    olds = set(doc.graphs[: len(sides[0].graphs)])
    across = [c for c in doc.changes if c.before in olds and c.after not in olds]
    found = difference(sides[0], sides[1], across, words)
    if json:
        print(as_json({**asdict(found), "warnings": doc.warnings}))
    else:
        print(found.report(failure_first=True).markdown() if markdown else found.report().text())
    if output or not (json or markdown):
        # The page opens on the pair that the text compared first.
        pairs = (ViewOptions(each.after.name, baseline=each.before.name) for each in across)
        write_or_open(doc, output, source, next(pairs, None))
    return FAILED if found.failed else 0
