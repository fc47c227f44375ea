/** The cases that `tests/matching/test_shared_rules.py` also runs. */

import { expect, test } from "vitest";
import cases from "../../tests/samples/changes.json";
import { Change, describe, type Link, type LinkKind } from "./change";
import { Graph } from "./graph";
import type { GraphEntry, Links, Look } from "./wire";

/** As Python sends a change: a node that is kept as it was is listed apart. */
function changeOf(rows: Links["others"]): Change {
  const plain = ([kind, b, a]: Links["others"][number]) =>
    kind === "kept" && b.length === 1 && a.length === 1;
  return new Change(rows.flatMap((row) => row[1]).length, rows.flatMap((row) => row[2]).length, {
    kept: rows.filter(plain).map(([, [b], [a], evidence]) => [b, a, 1, evidence]),
    others: rows.filter((row) => !plain(row)),
  });
}

function graphOf(nodes: string[]): Graph {
  const ops = nodes.map((node) => {
    const [form, label, target = label] = node.split(" ");
    return { op: "call_function", target, look: { form, label } as Look };
  });
  return new Graph({} as GraphEntry, [
    {
      base: null,
      runs: [[-1, nodes.length]],
      cells: nodes.flatMap((_, i) => [i, i, -1, 0, 0, 0, 0]),
      ids: nodes.map((_, i) => `n${i}`),
      ops,
      scopes: [],
      outputs: [[]],
      uses: [[]],
      marks: [{}],
      nestings: [{}],
      ranges: {},
    },
  ]);
}

test.each(cases.compose)("$name", ({ first, second, expected }) => {
  const whole = changeOf(first as Links["others"]).followedBy(changeOf(second as Links["others"]));
  const links = [
    ...Array.from({ length: whole.afterSize }, (_, a) => whole.into(a)),
    ...Array.from({ length: whole.beforeSize }, (_, b) => whole.from(b)),
  ];
  const rows = links.map(({ kind, before, after, evidence }) =>
    JSON.stringify([kind, before, after, evidence]),
  );
  expect([...new Set(rows)]).toEqual(expected.map((row) => JSON.stringify(row)));
});

test.each(cases.describe)("a link is described and counted: $text", (each) => {
  const [before, after] = [graphOf(each.before), graphOf(each.after)];
  const link: Link = {
    kind: each.kind as LinkKind,
    before: before.all(),
    after: after.all(),
    evidence: "hook",
  };
  expect(describe(link, before, after)).toBe(each.text);
  const change = new Change(before.size, after.size, {
    kept: [],
    others: [[link.kind, link.before, link.after, link.evidence]],
  });
  expect(change.count(link.kind)).toBe(each.nodes);
});
