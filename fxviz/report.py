"""Shows a result as text, Markdown, HTML or JSON, and formats the package's figures.

A result describes itself once, as a `Report` of lines and tables. Its cells keep their types until
they are shown, and each format escapes them, so the code that builds a report never does.

    rows = Rows([(Name("linear"), Quantity(1024, "B"))], header=("op", "size"))
    report = Report(f"{counted(1, 'op')} fell back", [rows, "Try another partitioner."])
    report.text()       # Or markdown(), html() or json().
"""

from __future__ import annotations

import html
import json
import math
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal, TypeAlias

from msgspec import Struct
from msgspec.structs import asdict

from .model.masking import with_cell_names
from .model.parts import Table
from .model.privacy import joined, printable, public

# Text in which neither Markdown nor a code host finds markup, a link or a mention.
_PLAIN = re.compile(r"(?!.*(www\.|://))([A-Za-z0-9 ,.:;%()+=/'×-]|->)*")


class Quantity(Struct, frozen=True):
    """A number with its unit. A `share` is from 0 to 1, and a short time in `s` is shown in ms."""

    value: float
    unit: Literal["B", "s", "ms", "share", "dB"]

    def __str__(self) -> str:
        value, unit = self.value, self.unit
        if unit == "share":
            # Rounding must not claim the whole.
            return "over 99.9%" if 0.999 < value < 1 else f"{value:.1%}"
        if unit == "s" and value < 0.9995:
            return "<0.1 ms" if value < 1e-4 else str(Quantity(value * 1000, "ms"))
        digits = {"B": ",", "dB": ".1f"}.get(unit)
        return f"{format(value, digits) if digits else shown(float(value))} {unit}"


class Name(str):
    """Text from the user's model or file. Markdown always shows it as code."""


class Verbatim(Struct, frozen=True):
    """Text of several lines, whose spaces matter."""

    text: str


# None is an unknown figure. A tuple's cells follow each other, and a list has a cell on each line.
Cell: TypeAlias = "str | int | float | Quantity | tuple[Cell, ...] | list[Cell] | None"


class Rows(Struct):
    """A table. As text it has aligned columns, unless `line` words each row, like `"{}: {}"`."""

    rows: Sequence[Sequence[Cell]]
    header: Sequence[str] = ()
    title: str = ""
    line: str = ""
    # The first of the columns that hold figures, which are aligned on the right.
    figures_from: int = sys.maxsize

    def stored(self, queries: Iterable[str] = ()) -> Table:
        """Make a table for the viewer. It is public, so it may hold only names and figures."""
        rows = tuple(tuple(map(shown, row)) for row in self.rows)
        figures = tuple(float(last.value) for *_, last in self.rows if isinstance(last, Quantity))
        figures = figures if len(figures) == len(rows) else ()
        return public(Table(self.title, rows, tuple(self.header), tuple(queries), figures))


class Report(Struct):
    """A title, which may be empty, over lines, tables and smaller reports."""

    title: Cell
    parts: Sequence[Cell | Rows | Verbatim | Report] = ()

    def text(self) -> str:
        return "\n".join(_text(self))

    def markdown(self) -> str:
        return "\n".join(_markdown(self)).strip("\n")

    def html(self) -> str:
        return "".join(_html(self))

    def json(self) -> str:
        return as_json(self)


class Reported:
    """The base of a result that prints as its report, and displays as that in a notebook."""

    def report(self) -> Report:
        raise NotImplementedError

    def __repr__(self) -> str:
        return self.report().text()

    def _repr_html_(self) -> str:
        return self.report().html()


def counted(count: int, noun: str) -> str:
    """Join a count and its noun, as in "1 pass" and "1,024 passes"."""
    ending = "es" if noun.endswith(("s", "x", "ch", "sh")) else "s"
    return f"{count:,} {noun}{'' if count == 1 else ending}"


def listed(items: Sequence[str], most: int = 3) -> str:
    """Join items as in "a, b and c", or as in "a, b, c and 4 more"."""
    if len(items) > most + 1:
        items = [*items[:most], public(f"{len(items) - most:,} more")]
    start = joined(", ", items[:-1])
    return joined(" and ", filter(None, [start, *items[-1:]]))


def shown(cell: Cell) -> str:
    """Format a cell as plain text, with no escaping."""
    if isinstance(cell, tuple | list):
        return ("" if isinstance(cell, tuple) else "; ").join(map(shown, cell))
    if isinstance(cell, int):
        return f"{cell:,}"
    if isinstance(cell, float):
        return f"{cell:,.0f}" if abs(cell) >= 100 else f"{cell:.3g}"
    return "unknown" if cell is None else with_cell_names(str(cell))


def as_json(value: object) -> str:
    """Format plain data and records, such as a report and its quantities, as JSON."""
    return json.dumps(_plain(value), indent=1, default=str)


def _plain(value: object) -> object:
    """Turn records into objects, and a number that JSON lacks into "inf", "-inf" or "nan"."""
    if isinstance(value, Struct):
        value = asdict(value)
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


def _text(report: Report) -> Iterator[str]:
    lines: list[str] = []
    for part in report.parts:
        if isinstance(part, Report):
            lines += _text(part)
        elif isinstance(part, Rows):
            lines += _text_table(part)
        elif isinstance(part, Verbatim):
            lines += map(printable, part.text.split("\n"))
        else:
            lines.append(printable(shown(part)))
    if report.title:
        yield printable(shown(report.title))
    yield from (f"  {line}" if report.title else line for line in lines)


def _text_table(table: Rows) -> list[str]:
    header = [table.header] if table.header and not table.line else []
    rows = [[printable(shown(cell)) for cell in row] for row in (*header, *table.rows)]
    if table.line:
        lines = [table.line.format(*row).rstrip() for row in rows]
    else:
        columns = range(max(map(len, rows), default=0))
        widths = [max(len(row[i]) for row in rows if i < len(row)) for i in columns]
        pads = [str.ljust if i < table.figures_from else str.rjust for i in columns]
        lines = ["  ".join(pads[i](cell, widths[i]) for i, cell in enumerate(row)) for row in rows]
        lines = list(map(str.rstrip, lines))
    return [printable(table.title), *(f"  {line}" for line in lines)] if table.title else lines


def _markdown(report: Report) -> Iterator[str]:
    if report.title:
        yield from ("", f"### {_markdown_cell(report.title).removesuffix(':')}", "")
    for part in report.parts:
        if isinstance(part, Report):
            yield from _markdown(part)
        elif isinstance(part, Rows):
            yield from ("", f"**{_markdown_cell(part.title)}**", "") if part.title else ()
            width = max(map(len, (part.header, *part.rows)))
            for row in ([*part.header, *[""] * width][:width], ["---"] * width, *part.rows):
                cells = (_markdown_cell(cell).replace("|", r"\|") for cell in row)
                yield f"| {' | '.join(cells)} |"
            yield ""
        elif isinstance(part, Verbatim):
            fence = "``" + _backticks(part.text)
            yield from ("", fence, *map(printable, part.text.split("\n")), fence, "")
        else:
            yield f"- {_markdown_cell(part)}" if report.title else f"\n{_markdown_cell(part)}\n"


def _markdown_cell(cell: Cell) -> str:
    if isinstance(cell, tuple | list):
        return ("" if isinstance(cell, tuple) else "; ").join(map(_markdown_cell, cell))
    text = printable(shown(cell))
    if not text or (_PLAIN.fullmatch(text) and not isinstance(cell, Name)):
        return text
    fence = _backticks(text)
    padding = " " * (len(fence) > 1)
    return f"{fence}{padding}{text}{padding}{fence}"


def _backticks(text: str) -> str:
    """Give a run of backticks that is longer than any in the text."""
    return "`" * (1 + max(map(len, re.findall("`+", text)), default=0))


def _html(report: Report) -> Iterator[str]:
    if report.title:
        yield f"<p><b>{_html_cell(report.title)}</b></p>"
    for part in report.parts:
        if isinstance(part, Report):
            yield from _html(part)
        elif isinstance(part, Rows):
            yield "<table>" + (part.title and f"<caption>{_html_cell(part.title)}</caption>")
            left, right = (
                f'style="text-align:{to};vertical-align:top"' for to in ("left", "right")
            )
            for tag, row in (("th", part.header), *(("td", row) for row in part.rows)):
                cells = "".join(
                    f"<{tag} {left if i < part.figures_from else right}>{_html_cell(cell)}</{tag}>"
                    for i, cell in enumerate(row)
                )
                yield cells and f"<tr>{cells}</tr>"
            yield "</table>"
        elif isinstance(part, Verbatim):
            yield "<pre>" + _html_cell([*part.text.split("\n")]) + "</pre>"
        else:
            yield f"<p>{_html_cell(part)}</p>"


def _html_cell(cell: Cell) -> str:
    if isinstance(cell, tuple | list):
        return ("" if isinstance(cell, tuple) else "<br>").join(map(_html_cell, cell))
    # A notebook would typeset what stands between two dollar signs.
    text = html.escape(printable(shown(cell))).replace("$", "<span>$</span>")
    return text.replace(" ", "&nbsp;") if isinstance(cell, Quantity) else text
