import { expect, test } from "vitest";
import { type Sketch, sceneOf } from "../testing/graphs";
import { foldsAt } from "./folds";
import { allSpots } from "./picture";
import { buildNow } from "./scene";

/** Four blocks, each of a gate that became three ops, two views and a sum. */
function blocks(): Sketch[] {
  const nodes: Sketch[] = [{ label: "x", module: [], inputs: [] }];
  for (let layer = 0; layer < 4; layer++) {
    const origin = nodes.length;
    for (const [i, label] of ["neg", "exp", "mul", "view", "permute", "add"].entries())
      nodes.push({
        label,
        module: [`${layer}`],
        inputs: [origin + i - 1],
        origin: i < 3 ? origin : undefined,
      });
  }
  return nodes;
}

function titles(nodes: Sketch[], depth: number, everyOp = false): string[] {
  const picture = buildNow(sceneOf(nodes, "module", everyOp).build(foldsAt(depth)));
  return [...allSpots(picture)].map(({ box }) => box.face.title);
}

test("no depth opens what one op became, and layers with such boxes still stack", () => {
  expect(titles(blocks(), 9)).toEqual(["x", "0 – 3", "fused", "view, permute → f32 2×64", "add"]);
  expect(titles(blocks(), Number.POSITIVE_INFINITY).slice(2, 7)).toEqual(["0", "fused", "neg", "exp", "mul"]);
  expect(titles(blocks(), 9, true).slice(2)).toEqual(["neg", "exp", "mul", "view", "permute", "add"]);
});

test("a problem hides neither in a box nor in a label", () => {
  const nodes = blocks().slice(0, 7);
  nodes[2].note = nodes[5].note = { title: "NaN", text: "" };
  expect(titles(nodes, 9).slice(2)).toEqual([
    "fused",
    "neg",
    "exp",
    "mul",
    "view → f32 2×64",
    "permute",
    "add",
  ]);
});
