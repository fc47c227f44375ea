import { instance } from "@viz-js/viz";
import { expect, test } from "vitest";
import { foldsAt } from "../scene/folds";
import { buildNow } from "../scene/scene";
import { ARCHITECTURES } from "../testing/architectures";
import { sceneOf } from "../testing/graphs";
import { NET, SEGMENT, TURN, X1, X2, Y1, Y2 } from "./problem";

/** Crossings of the lines as they are painted, not of the order that the layout had in mind. */
function paintedCrossings(segments: Float64Array): number {
  const points = new Set<string>();
  for (let a = 0; a < segments.length; a += SEGMENT) {
    const [low, high] = [segments[a + X1], segments[a + X2]].sort((x, y) => x - y);
    const y = segments[a + TURN];
    for (let b = 0; b < segments.length; b += SEGMENT) {
      if (segments[a + NET] === segments[b + NET] || y <= segments[b + Y1] || y >= segments[b + Y2]) continue;
      const x = segments[b + (y < segments[b + TURN] ? X1 : X2)];
      if (low < high && x >= low && x <= high) points.add(`${x} ${y}`);
    }
  }
  return points.size;
}

/** Counts where Graphviz's curves meet, which it does not report itself. */
async function dotCrossings(edges: number[][]): Promise<number> {
  const text = `digraph { node [shape=box]; ${edges.map(([from, to]) => `${from} -> ${to};`).join(" ")} }`;
  const drawn = (await instance()).renderJSON(text) as {
    edges: { tail: number; _draw_: { points?: number[][] }[] }[];
  };
  const pieces = drawn.edges.flatMap(({ _draw_ }, edge) => {
    const controls = _draw_.find(({ points }) => points)?.points as number[][];
    const line = [controls[0]];
    for (let i = 0; i + 3 < controls.length; i += 3) {
      for (let t = 0.125; t <= 1; t += 0.125) {
        const weights = [(1 - t) ** 3, 3 * t * (1 - t) ** 2, 3 * t * t * (1 - t), t ** 3];
        line.push([0, 1].map((axis) => weights.reduce((sum, w, k) => sum + w * controls[i + k][axis], 0)));
      }
    }
    return line.slice(1).map((end, i) => ({ edge, start: line[i], end }));
  });
  const side = (a: number[], b: number[], c: number[]) =>
    (b[0] - a[0]) * (c[1] - a[1]) - (b[1] - a[1]) * (c[0] - a[0]);
  const pairs = new Set<string>();
  for (const p of pieces) {
    for (const q of pieces) {
      const across = p.edge < q.edge && side(p.start, p.end, q.start) * side(p.start, p.end, q.end) < 0;
      if (across && side(q.start, q.end, p.start) * side(q.start, q.end, p.end) < 0)
        pairs.add(`${p.edge} ${q.edge}`);
    }
  }
  return pairs.size;
}

test.each(Object.entries(ARCHITECTURES))(
  "%s has few more crossings than with Graphviz",
  async (name, nodes) => {
    const picture = buildNow(sceneOf(nodes, "none").build(foldsAt(0)));
    const edges = nodes.flatMap(({ inputs }, to) => [...new Set(inputs)].map((from) => [from, to]));
    expect(picture.edges.length, "every edge is drawn, the residual ones too").toBe(edges.length);
    const [ours, theirs] = [paintedCrossings(picture.layout.segments), await dotCrossings(edges)];
    console.info(`${name}: ${ours} crossings, and ${theirs} with Graphviz`);
    expect(ours).toBeLessThanOrEqual(1.5 * theirs + 2);
  },
);

test("both counts find the crossing that K(3,3) must have", async () => {
  const nodes = [[], [], [], [0, 1, 2], [0, 1, 2], [0, 1, 2]].map((inputs) => ({
    label: "op",
    module: [],
    inputs,
  }));
  const edges = nodes.flatMap(({ inputs }, to) => inputs.map((from) => [from, to]));
  expect(paintedCrossings(buildNow(sceneOf(nodes).build(foldsAt(0))).layout.segments)).toBeGreaterThan(0);
  expect(await dotCrossings(edges)).toBeGreaterThan(0);
});
