import { expect, test } from "vitest";
import { CHANGED, Change, type LinkKind } from "../schema/change";
import { sceneOf } from "../testing/graphs";
import { Signatures } from "./signatures";

test("like ops have one signature only if the same kind of change befell them", () => {
  // "replaced" and "modified" have as many letters.
  const kinds: LinkKind[] = ["kept", ...CHANGED.filter((kind) => kind !== "removed")];
  const twice = [...kinds, ...kinds];
  const { flow } = sceneOf(twice.map(() => ({ label: "relu", module: [], inputs: [] })));
  const change = new Change(twice.length, twice.length, {
    kept: [],
    others: twice.map((kind, i) => [kind, kind === "added" ? [] : [i], [i], "hook"]),
  });
  const signatures = new Signatures(flow, change);
  const hashes = twice.map((_, node) => signatures.of(flow.opOf[node]));
  expect(new Set(hashes).size).toBe(kinds.length);
  expect(hashes.slice(kinds.length)).toEqual(hashes.slice(0, kinds.length));
});
