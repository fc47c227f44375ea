"""Reports keep their figures and the user's text in each format, and a finding is worded once."""

import json
from html.parser import HTMLParser

import networkx
import pytest
from markdown_it import MarkdownIt

import fxviz
from fxviz.model.annotations import Annotations, annotate
from fxviz.model.finding import Finding
from fxviz.model.privacy import public, redacted
from fxviz.report import Name, Quantity, Report, Rows, Verbatim, counted

TEXTS = ["<b>x</b> &amp;", "a|b", "``` `x", "[a](b) *c* __init__", "@someone #1", "$a$ {0}"]


class Page(HTMLParser):
    """The tags of some HTML, and the text of each table cell."""

    def __init__(self, markup):
        super().__init__()
        self.tags, self.cells, self.text, self.in_cell = set(), [], "", False
        self.feed(markup)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        if tag == "td":
            self.in_cell = True
            self.cells.append("")

    def handle_endtag(self, tag):
        self.in_cell &= tag != "td"

    def handle_data(self, data):
        self.text += data
        if self.in_cell:
            self.cells[-1] += data


@pytest.mark.parametrize("text", TEXTS)
def test_the_users_text_stays_text_in_each_format(text):
    table = Rows([(text, Name(text))], ("a", "b"), line="{} {}")
    report = Report("", [table, text, Verbatim(f"{text}\n{text}")])
    rendered = MarkdownIt().enable("table").render(report.markdown())
    for page in (Page(report.html()), Page(rendered)):
        assert page.cells == [text, text] and page.text.count(text) == 5
        assert not page.tags & {"a", "b", "em", "strong"}
    assert report.text().count(text) == 5


def test_no_format_passes_on_a_terminal_escape():
    text = "\x1b[2J"
    report = Report(text, [Rows([[text]], [text], text), Verbatim(text), text])
    assert "\x1b" not in report.text() + report.markdown() + report.html() + report.json()


def test_a_figure_is_a_number_until_it_is_shown():
    rows = Rows([("a", 1200, Quantity(1024, "B")), ("long", None, Quantity(0.25, "s"))])
    report = Report("Sizes", [rows])
    assert report.text() == "Sizes\n  a     1,200    1,024 B\n  long  unknown  250 ms"
    first, _ = json.loads(report.json())["parts"][0]["rows"]
    assert first == ["a", 1200, {"value": 1024, "unit": "B"}]


def test_rounding_never_claims_the_whole_or_an_odd_unit():
    figures = [Quantity(0.99999, "share"), Quantity(0.99999, "s"), Quantity(1234.5, "ms")]
    assert list(map(str, figures)) == ["over 99.9%", "1 s", "1,234 ms"]
    assert [counted(n, "pass") for n in (0, 1, 1000)] == ["0 passes", "1 pass", "1,000 passes"]


def test_a_finding_gives_a_note_and_a_warning_that_a_second_run_replaces():
    doc = fxviz.load(networkx.DiGraph([("a", "b")]))
    graph = doc[0]
    for size in (1, 2):
        found, title = Annotations("sizes"), public(f"It has {size} MB.")
        found.add(Finding("size", "warning", title, "secret", graph=graph, nodes=[graph["a"]]))
        annotate(doc, [(graph, found)])
    (note,) = graph["a"].notes
    assert doc.warnings == [note.text] == ["It has 2 MB. secret"]
    assert redacted(note.text) == "It has 2 MB. <left out>"
