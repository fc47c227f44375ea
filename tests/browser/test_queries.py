"""The page's search, and the counts that lead to it. `tests/queries.py` holds the answers."""

import re

import pytest
import queries
import torch
from playwright.sync_api import expect

import fxviz


@pytest.fixture(scope="module")
def stages(tmp_path_factory, lower):
    return queries.stages(tmp_path_factory.mktemp("queries"), lower)


def settled(viewer):
    """What the search in the box found, once it has."""
    done = "(host) => host.internals.store.current.value.query === host.internals.store.query.value"
    viewer.page.wait_for_function(done, arg=viewer.host.element_handle())
    viewer.ready()
    return viewer.state(
        """(({ graph, nodes }) => [graph.entry.name, nodes.map((node) => graph.id(node)).sort()])(
          store.current.value)"""
    )


def matches(viewer):
    """The number of matches that the box shows."""
    settled(viewer)
    return number(viewer.host.get_by_label("Matches").inner_text())


def number(text):
    return int(re.findall(r"\d+", text.replace(",", ""))[-1])


@pytest.mark.parametrize("stage", queries.ANSWERS)
def test_each_query_finds_what_the_fx_graph_holds(open_page, stages, stage):
    viewer = open_page(stages.doc, f"#stage={stage}")
    for query in filter(None, queries.ANSWERS[stage]):
        viewer.host.get_by_role("searchbox").fill(query)
        home, ids = queries.expected(stages, stage, query)
        assert settled(viewer) == [home, ids], query
        word = "near match" if query in ("op:ddm", "op:su") else "match"
        assert re.match(rf"{len(ids)} {word}", viewer.host.get_by_label("Matches").inner_text())


def test_a_malformed_query_says_what_is_wrong(open_page, stages):
    viewer = open_page(stages.doc, "#stage=exported")
    for query, message in queries.MALFORMED.items():
        viewer.find(query)
        expect(viewer.host.get_by_role("alert")).to_contain_text(message)
        expect(viewer.host.get_by_label("Matches")).to_have_text("Not valid")


def test_removed_nodes_light_up_and_are_selected_in_turn(open_page, stages):
    viewer = open_page(stages.doc, "#stage=edited")
    viewer.host.get_by_role("searchbox").fill("is:removed")
    expect(viewer.host.get_by_role("listbox").get_by_role("option")).to_contain_text(
        ["clone", "_assert"]
    )
    assert viewer.state("store.matches.value.ops.size") == 1
    for place, name in enumerate(("clone", "_assert_tensor_metadata_default"), 1):
        viewer.page.keyboard.press("Enter")
        expect(viewer.host.get_by_label("Matches")).to_have_text(f"{place} of 2")
        assert (viewer.state("store.view.value.stage"), viewer.selected) == (0, [name])
    viewer.host.get_by_role("button", name=re.compile("^edited")).click()
    viewer.host.get_by_role("searchbox").click()
    viewer.host.get_by_role("option", name="clone").click()
    expect(viewer.inspector).to_contain_text("aten.clone.default")


def follow(viewer, stage, link):
    """Clicks a count's link, and comes back if it led to the stage before."""
    link.click()
    found = matches(viewer)
    if viewer.state("store.main.shown.value.graph.entry.name") != stage:
        viewer.host.get_by_role("button", name=re.compile(f"^{stage}")).click()
        viewer.ready()
    return found


@pytest.mark.parametrize("colour", ["delegation", "kind", "dtype"])
def test_each_count_of_the_legend_is_what_its_search_finds(open_page, stages, colour):
    viewer = open_page(stages.doc, f"#color={colour}")
    entries = viewer.legend.locator(".entry").all()
    assert len(entries) > 4
    for entry in entries:
        text = entry.inner_text()
        assert number(text) == follow(viewer, "lowered", entry), text
        query = viewer.host.get_by_role("searchbox").input_value()
        assert number(text) == len(stages.doc["lowered"].search(query)), query


def test_each_link_of_the_summary_finds_as_many_as_its_row_counts(open_page, stages):
    viewer = open_page(stages.doc)
    more = viewer.inspector.get_by_role("button", name=re.compile(r"^\d+ more"))
    # Bytes, parameters and a symbol's range are no counts, and the later layers are all alike.
    rows = viewer.inspector.locator(":is(.row, tr):not(details:has(.modules, .chart) *)")
    rows = rows.filter(has=viewer.page.get_by_role("link"))
    rows = rows.filter(has_not_text=re.compile(r"\d to \d|layers\.[2-9]"))

    def unfold():
        expect(viewer.inspector).to_contain_text("Delegation by module")
        viewer.open_tables()
        while more.count():
            more.first.click()

    unfold()
    assert rows.count() > 50
    for row in rows.all():
        text, cells = row.inner_text(), row.locator("td").all_inner_texts()
        if not cells:
            count = number(text)
        else:
            count = number(cells[0]) if "×" in cells[0] else sum(map(number, cells[1:]))
        assert follow(viewer, "lowered", row.get_by_role("link")) == count, text
        if text.startswith("removed"):
            unfold()


def test_the_legend_and_the_summary_agree_with_a_printed_change(open_page):
    layer = torch.nn.TransformerEncoderLayer(8, 2, 16, batch_first=True).eval()
    program = torch.export.export(layer, (torch.ones(1, 3, 8),))
    doc = fxviz.compare(program, program.run_decompositions())
    (change,) = doc.changes
    viewer = open_page(doc)
    head = str(change).splitlines()[0]
    printed = {kind: int(n) for n, kind in re.findall(r"(\d+) (\w+ed)\b", head)}
    texts = viewer.legend.get_by_role("button").all_inner_texts()
    legend = {text.split()[0].lower(): number(text) for text in texts}
    legend.pop("problems", None)
    assert legend == printed and printed["replaced"] > change.counts()["replaced"]

    section = viewer.inspector.locator(".section", has_text="Rewrites")
    viewer.open_tables("Rewrites")
    for button in section.get_by_role("button").all():
        button.click()
    rewrites = {}
    for row in section.locator(".row").all():
        row.get_by_role("link").click()
        query = viewer.host.get_by_role("searchbox").input_value()
        if not query.startswith("is:removed"):
            rewrites[query.removeprefix("rewrite:").strip('"')] = number(row.inner_text())
    assert rewrites == change.rewrites()


def test_a_link_inferred_in_an_earlier_step_is_still_marked(open_page):
    traced = torch.fx.symbolic_trace(lambda x: x.relu().exp().sin())
    with fxviz.record(torch.fx.symbolic_trace(lambda x: x.relu().exp().sin())) as rec:
        rec.step("traced again", traced)
        exp = next(node for node in traced.graph.nodes if node.name == "exp")
        with traced.graph.inserting_before(exp):
            exp.replace_all_uses_with(traced.graph.call_method("tanh", exp.args))
        traced.graph.erase_node(exp)
        rec.step("swapped")
    viewer = open_page(rec.document)
    assert viewer.target("op", "tanh")["face"]["left"] == "replaced"
    viewer.choose("Baseline", "original")
    assert viewer.target("op", "tanh")["face"]["left"] == "≈ replaced"


@pytest.mark.parametrize("width", [700, 1400])
def test_the_legend_lists_200_kernels(open_page, width):
    def chain(x):
        for _ in range(200):
            x = x.sin()
        return x

    doc = fxviz.load(torch.fx.symbolic_trace(chain))
    ids = [node.id for node in doc[0] if node.target == "sin"]
    prefix = "fused_add_mean_mul_pow_rsqrt_embedding_native_layer_norm_view"
    doc.add_overlay("kernel", {id: f"{prefix}_{i}" for i, id in enumerate(ids)})
    viewer = open_page(doc, viewport={"width": width, "height": 500})
    footer = viewer.host.locator("footer")
    assert footer.evaluate("(bar) => bar.scrollWidth <= bar.clientWidth && bar.clientHeight < 90")
    viewer.legend.get_by_role("button", name="more").click()
    listed = viewer.legend.get_by_role("dialog")
    expect(listed.get_by_role("button")).to_have_count(200)
    box = listed.bounding_box()
    assert box["y"] >= 0 and box["x"] + box["width"] <= width
    listed.get_by_role("button", name=f"{prefix}_199").click()
    assert matches(viewer) == 1 and viewer.selected == [ids[199]]
    viewer.page.keyboard.press("Escape")
    expect(listed).to_have_count(0)
