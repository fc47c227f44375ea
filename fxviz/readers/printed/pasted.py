"""Finds the graphs in text that was copied from a terminal, a log or a bug report.

First it strips the prefix from each line. torch's own prefixes are known. Others are learned from
anchors, which are phrases that only a graph has, such as `def forward(`. The text before an anchor
is a prefix, and is stripped from every line, whatever its digits.
"""

from __future__ import annotations

import re
from collections import Counter
from typing import NamedTuple

from ...model.contents import Contents
from ...model.errors import FxvizError
from ...model.graph import Graph
from ...ops.backends import mark_delegation
from .graph import fill_listing
from .listing import Listing, find_listings
from .rows import find_rows

# A copy of a terminal's output may spell out the escape character, or lose it.
_COLOURS = re.compile(r"(?:\x1b|\^\[|\\x1b|\\033|[␛\ufffd])\[[\d;]*[mK]|\[\d{1,2}(?:;\d{1,3})*m")
_LAUNCHER = r"\[(?:[A-Za-z_][\w-]*?)?\d+\]:"
# The first form is glog's. The second is torch's own, up to 2.2.
_LOGGER = (
    r"[VDIWEC]\d{4} [\d:.]+ +\d+ \S+:\d+\](?: \[[!\d/_-]+\])?(?: \[__\w+\])?"
    r"|\[\d{4}-[\d\-:, ]+\](?: \[[\d/_]+\])? [\w.]+: \[[A-Z]+\]"
)
_KNOWN = re.compile(rf"(?:>(?: |$))*((?:[ \t]*{_LAUNCHER})*)(?:[ \t]*(?:{_LOGGER}) ?)?")
_KNOWN_INSIDE = re.compile(rf"(?<![\w\]]){_LAUNCHER}|{_LOGGER}")
_RANK = re.compile(r"\[rank(\d+)\]:")
_ANCHOR = re.compile(
    r"def forward\(self\b|def forward\($|%\w+ : [^%]{0,200}users=\d+\] = "
    r"|(?:placeholder|call_function|call_module|call_method) +\w+ +\S.*\}$"
    r"""|\b\w+: "(?:[a-z]+\d\w*\[|Sym\()[^"]*" = """
)
_END = re.compile(r"\s*(?:return\b|output\s)")
_TIME = re.compile(r"\d+(?:[-:/.,T]\d+){2,}Z?")
_TASK = re.compile(r"(\d+):|\[\d+,(\d+)\]<std\w+>:")
_LONGEST = 300
_MOST_LEARNED = 256


class _Line(NamedTuple):
    # The two prefixes that may identify the writing process: a learned one, and torchrun's.
    learned: str
    launcher: str
    text: str


def split_streams(text: str) -> dict[str, str]:
    """Strip the prefixes, and map each process's name to its text. A single process is named ""."""
    text = _COLOURS.sub("", text).replace("\ufeff", "").replace("\xa0", " ")
    lines = [_without_known(line) for line in re.split(r"\r*\n|\r", text)]
    if learned := _learn_prefixes(lines):
        lines = [_without_learned(line, learned) for line in lines]
    writers = _process_prefixes(lines) if learned else set()
    streams: dict[tuple[str, str, str], list[str]] = {}
    ranks: dict[tuple[str, str], str] = {}
    key = ("", "", "")
    for line in lines:
        writer = line.learned if line.learned in writers else ""
        if line.launcher or writer:
            outer = (writer, _RANK.sub("", line.launcher))
            # Under a launcher, torch's log lines have a rank and `print` lines do not, so remember
            # it.
            if rank := _RANK.search(line.launcher):
                ranks[outer] = rank[1]
            key = (*outer, ranks.get(outer, ""))
        streams.setdefault(key, []).append(line.text)
    named: dict[str, list[str]] = {}
    for key, texts in streams.items():
        named.setdefault(_name(*key), []).extend(texts)
    if len(named.keys() - {""}) < 2:
        return {"": "\n".join(line.text for line in lines)}
    return {name: "\n".join(texts) for name, texts in named.items()}


def _name(writer: str, launcher: str, rank: str) -> str:
    task = _TASK.fullmatch(writer)
    if rank or (task and not launcher):
        return f"rank {rank or (task and (task[1] or task[2]))}"
    local = re.sub(r"\[(?:default)?(\d+)\]:", r"rank \1 ", launcher)
    return " ".join(re.sub(r"[\[\]():|]", " ", f"{writer} {local}").split())


def _without_known(line: str, learned: str = "", launcher: str = "") -> _Line:
    prefix = _KNOWN.match(line)
    if prefix is None or not prefix.end():
        return _Line(learned, launcher, line)
    return _Line(learned, launcher + "".join(prefix[1].split()), line[prefix.end() :])


def _learn_prefixes(lines: list[_Line]) -> re.Pattern[str] | None:
    """Build a regular expression for the unknown prefixes, or return None if there are none."""
    patterns: dict[str, None] = {}
    for _, _, text in lines:
        if len(patterns) >= _MOST_LEARNED:
            break
        if not ("=" in text or "{" in text or "def " in text) or not (
            anchor := _ANCHOR.search(text)
        ):
            continue
        prefix = text[: anchor.start()]
        if known := _KNOWN_INSIDE.search(prefix):
            prefix = prefix[: known.start()]
        prefix = prefix.strip()
        # Code or a comment before an anchor is not a prefix.
        if 0 < len(prefix) <= _LONGEST and not re.search(r'#$|^# |;$|": |def forward\(', prefix):
            pattern = r"\s*".join(
                r"\d+".join(map(re.escape, re.split(r"\d+", word))) for word in prefix.split()
            )
            patterns[pattern + (r"(?!\S)" if prefix[-1].isalnum() else "")] = None
    # Of two prefixes that start alike, the longer must be tried first.
    ordered = sorted(patterns, key=len, reverse=True)
    return re.compile(rf"\s*({'|'.join(ordered)})") if patterns else None


def _without_learned(line: _Line, learned: re.Pattern[str]) -> _Line:
    if prefix := learned.match(line.text):
        rest = line.text[prefix.end() :]
        return _without_known(rest, _TIME.sub("", prefix[1]).strip(), line.launcher)
    return line


def _process_prefixes(lines: list[_Line]) -> set[str]:
    """Find the learned prefixes that identify processes, and are not line numbers or times."""
    counts = Counter(line.learned for line in lines)
    keys = {line.learned for line in lines if line.learned and _ANCHOR.search(line.text)}
    if all(_TASK.fullmatch(key) and counts[key] > 1 for key in keys):
        return keys
    # A prefix identifies a process if its graph is interrupted by another prefix and then resumes.
    unfinished = ""
    interrupted: set[str] = set()
    for key, _, text in lines:
        if key in interrupted:
            return keys
        if key in keys:
            if unfinished and unfinished != key:
                interrupted.add(unfinished)
                unfinished = ""
            if _END.match(text):
                unfinished = ""
            elif _ANCHOR.search(text):
                unfinished = key
    return set()


# Signs of generated code. A bug report often holds the model's own source too, which has none.
_GENERATED = re.compile(r"""\w: ["'](?:\w+\[|Sym\()|= (?:\( )?torch\.ops\.""")
_FREE = re.compile(r";\s+\w+ = ")


def read_pasted(text: str, name: str) -> Contents:
    """Read every graph in some text. `name` is the file's name, for messages."""
    graphs = []
    counts: Counter[str] = Counter()
    for writer, stream in split_streams(text).items():
        code = filter(_is_generated, find_listings(stream, fragments=True))
        for listing in sorted([*code, *find_rows(stream)], key=lambda found: found.start):
            title = listing.title or listing.name or "forward"
            title = f"{writer}: {title}" if writer else title
            unique = title
            while counts[unique]:
                counts[title] += 1
                unique = f"{title} ({counts[title]})"
            counts[unique] += 1
            graph = Graph(unique, listing.kind, ("forward",))
            fill_listing(graph, listing, stream, f"{name} has a graph of")
            mark_delegation(graph)
            graphs.append(graph)
    if not graphs:
        raise FxvizError(
            f"{name} holds no graph. fxviz reads what print_readable(), print(graph), "
            "print_tabular() and format_delegated_graph() write. Paste it whole, down to its "
            "`return`."
        )
    return Contents(graphs, warnings=[text for graph in graphs for text in graph.warnings])


def _is_generated(listing: Listing) -> bool:
    if listing.generated or listing.name in ("GraphModule", "<lambda>", "Repro"):
        return True
    return bool(_GENERATED.search(listing.definition)) or any(
        source or _GENERATED.search(line) or (line.endswith("= None") and _FREE.search(line))
        for line, source in listing.statements
    )
