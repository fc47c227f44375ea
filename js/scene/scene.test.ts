import fc from "fast-check";
import { expect, test } from "vitest";
import { SEGMENT, TURN, X1, X2, Y1, Y2 } from "../layout/problem";
import { rank } from "../layout/rank";
import { type Sketch, sceneOf } from "../testing/graphs";
import { LONG_EDGE } from "./flow";
import { copyFolds, type Folds, foldsAt } from "./folds";
import { holds, opsOf } from "./group";
import { allSpots, CHIP_GAP, type Frame, type Rect, type Spot } from "./picture";
import { buildNow, type Scene } from "./scene";

const EVERYTHING = Number.POSITIVE_INFINITY;

/** Modules are entered and left at random, and may be entered again. A stretch may repeat. */
const graphs = fc
  .record({
    steps: fc.array(
      fc.record({
        label: fc.constantFrom("add", "linear", "view", "a_rather_long_operator_name"),
        leave: fc.oneof(fc.constant(0), fc.nat(3)),
        enter: fc.oneof(fc.constant([]), fc.array(fc.constantFrom("a", "b", "c"), { maxLength: 2 })),
        origin: fc.oneof(fc.constant(undefined), fc.nat(2)),
        chained: fc.integer({ min: 0, max: 9 }),
        back: fc.array(fc.oneof(fc.integer({ min: 1, max: 6 }), fc.integer({ min: 1, max: 300 })), {
          maxLength: 2,
        }),
      }),
      { minLength: 1, maxLength: 130, size: "max" },
    ),
    layers: fc.constantFrom(1, 1, 4),
  })
  .map(({ steps, layers }) => {
    const nodes: Sketch[] = [{ label: "add", module: [], inputs: [] }];
    for (let layer = 0; layer < layers; layer++) {
      let module: string[] = [];
      const first = nodes.length;
      for (const { label, leave, enter, origin, chained, back } of steps) {
        module = [...module.slice(0, Math.max(module.length - leave, 0)), ...enter].slice(0, 4);
        const inputs = [...(chained ? [1] : []), ...back].map((distance) => nodes.length - distance);
        nodes.push({
          label,
          // Ops near each other share an origin, and the ops between them may make it a cycle.
          origin: origin === undefined ? origin : first + ((nodes.length - first) >> 3) * 3 + origin,
          module: layers > 1 ? [`${layer}`, ...module] : module,
          inputs: inputs.map((i) => (i >= first - 1 ? i : 0)),
        });
      }
    }
    return nodes;
  });

/** Every picture on the way from a starting depth through some clicks. */
function forEveryPicture(check: (picture: Frame, scene: Scene, folds: Folds, nodes: Sketch[]) => void) {
  const views = fc.record({
    grouping: fc.constantFrom("module" as const, "module" as const, "none" as const),
    depth: fc.constantFrom(0, 1, 2, 9, EVERYTHING),
    clicks: fc.array(fc.nat(), { maxLength: 3 }),
  });
  const property = fc.property(graphs, views, (nodes, { grouping, depth, clicks }) => {
    const scene = sceneOf(nodes, grouping);
    let folds = foldsAt(depth);
    for (const click of [...clicks, 0]) {
      const picture = buildNow(scene.build(folds));
      check(picture, scene, folds, nodes);
      const groups = [...allSpots(picture)].filter(({ box }) => typeof box.child !== "number");
      const box = groups[click % groups.length]?.box;
      if (!box) break;
      folds = copyFolds(folds);
      if (box.frame?.layer !== undefined) folds.page.set(box.key, click % 4);
      else folds.open.set(box.key, !box.frame);
    }
  });
  fc.assert(property, { seed: 1, numRuns: 150, endOnFailure: true });
}

function framesOf(picture: Frame): { frame: Frame; spot?: Spot; spots: Spot[] }[] {
  const all = [...allSpots(picture)];
  const owners = [undefined, ...all.filter(({ box }) => box.frame)];
  return owners.map((spot) => ({
    frame: spot?.box.frame ?? picture,
    spot,
    spots: all.filter(({ parent }) => parent === spot),
  }));
}

function withChips(spot: Spot): Rect {
  return { ...spot, width: spot.box.chips.reduce((sum, chip) => sum + CHIP_GAP + chip.width, spot.width) };
}

function meet(a: Rect, b: Rect): boolean {
  const apart = (low: number, length: number, other: number, extent: number) =>
    low + length <= other + 0.01 || other + extent <= low + 0.01;
  return !apart(a.x, a.width, b.x, b.width) && !apart(a.y, a.height, b.y, b.height);
}

test("no boxes overlap, and children lie inside their group", () => {
  forEveryPicture((picture) => {
    for (const { spot, spots } of framesOf(picture)) {
      const outer = spot ?? { x: 0, y: 0, width: picture.width, height: picture.height };
      const rects = spots.map(withChips);
      const outside = rects.filter(
        (r) =>
          r.x < outer.x - 0.01 ||
          r.y < outer.y ||
          r.x + r.width > outer.x + outer.width + 0.01 ||
          r.y + r.height > outer.y + outer.height,
      );
      expect(outside.length).toBe(0);
      expect(rects.some((a, i) => rects.some((b, j) => i < j && meet(a, b)))).toBe(false);
    }
  });
});

test("no edge passes through a box, and each ends on its own two", () => {
  forEveryPicture((picture) => {
    for (const { frame, spot, spots } of framesOf(picture)) {
      const { segments, lastSegment } = frame.layout;
      const [left, top] = [(spot?.x ?? 0) + frame.left, (spot?.y ?? 0) + frame.top];
      const rects = spots.map(withChips);
      for (let s = 0; s < segments.length; s += SEGMENT) {
        const [x1, x2] = [left + segments[s + X1], left + segments[s + X2]];
        const [y1, y2, turn] = [Y1, Y2, TURN].map((field) => top + segments[s + field]);
        const lines =
          x1 === x2
            ? [{ x: x1, y: y1, width: 0, height: y2 - y1 }]
            : [
                { x: x1, y: y1, width: 0, height: turn - y1 },
                { x: Math.min(x1, x2), y: turn, width: Math.abs(x2 - x1), height: 0 },
                { x: x2, y: turn, width: 0, height: y2 - turn },
              ];
        expect(lines.some((line) => line.height < 0 || rects.some((rect) => meet(line, rect)))).toBe(false);
      }
      frame.edges.forEach(({ to }, edge) => {
        const target = spots.find(({ index }) => index === to);
        const [x, y] = [
          left + segments[lastSegment[edge] * SEGMENT + X2],
          top + segments[lastSegment[edge] * SEGMENT + Y2],
        ];
        if (target) expect([x > target.x && x < target.x + target.width, y]).toEqual([true, target.y]);
      });
    }
  });
});

/** Whether a line carries the value into the box, from its maker or from outside a stack's layer. */
function isDrawn(value: number, target: Spot, source: Spot | undefined): boolean {
  const edgeInto = (frame: Frame, to: number) =>
    frame.edges.find((e) => e.to === to && frame.nets[e.net].values.includes(value));
  for (let at: Spot | undefined = target; at; at = at.parent) {
    const edge = edgeInto(at.siblings, at.index);
    if (!edge) return false;
    if (edge.from >= at.siblings.boxes.length) {
      if (at.siblings.layer !== undefined && at.siblings.group.indexOf(value) >= 0) return true;
      if (!at.siblings.ins.has(value)) return false;
      continue;
    }
    for (let box = at.siblings.boxes[edge.from]; box !== source?.box; ) {
      const { frame } = box;
      if (!frame?.outs.has(value)) return false;
      const out = frame.edges.find(
        (e) => e.to >= frame.boxes.length && frame.nets[e.net].values.includes(value),
      );
      if (!out) return false;
      box = frame.boxes[out.from];
    }
    return true;
  }
  return false;
}

test("every dependency is drawn or has a chip, and only long edges have chips", () => {
  let chips = 0;
  forEveryPicture((picture, scene, _, nodes) => {
    const edges = nodes.flatMap(({ inputs }, to) => inputs.map((from) => [from, to]));
    const row = rank(
      nodes.length,
      edges.map(([from]) => from),
      edges.map(([, to]) => to),
    );
    for (const [from, to] of edges) {
      const [source, target] = [scene.locate(picture, from), scene.locate(picture, to)] as Spot[];
      // An open box here is a stack that shows another layer.
      if (target.box.frame || source.box === target.box) continue;
      const chip = target.box.chips.some(({ kind, values }) => kind === "in" && values.includes(from));
      expect(chip || isDrawn(from, target, source), `the edge from ${from} to ${to}`).toBe(true);
      if (!chip || source.box.frame) continue;
      chips++;
      // A box in a folded stack stands for its twins in every layer.
      let span: Spot = target;
      for (let at: Spot | undefined = target; at; at = at.parent)
        if (at.box.frame?.layer !== undefined) span = at;
      const users = Array.from(opsOf(span.box.child)).filter((op) => nodes[op].inputs.includes(from));
      expect(Math.max(...users.map((op) => row[op] - row[from]))).toBeGreaterThan(LONG_EDGE);
      expect(holds(source.box.child, from)).toBe(true);
    }
  });
  expect(chips).toBeGreaterThan(100);
});

test("folding never changes a count, and its boxes and labels form no cycle", () => {
  const kinds = new Set<string>();
  forEveryPicture((picture, scene, _, nodes) => {
    for (const { frame } of framesOf(picture)) {
      const held = frame.boxes.flatMap(({ child }) => Array.from(opsOf(child))).sort((a, b) => a - b);
      expect(held).toEqual(Array.from((frame.group.layers[frame.layer ?? -1] ?? frame.group).ops));
      expect(frame.nets.some((net) => net.back)).toBe(false);
      for (const { child } of frame.boxes) if (typeof child !== "number") kinds.add(child.kind);
    }
    expect(picture.group.ops.length).toBe(nodes.length);
    expect(nodes.every((_, op) => holds((scene.locate(picture, op) as Spot).box.child, op))).toBe(true);
  });
  expect([...kinds]).toEqual(expect.arrayContaining(["origin", "views", "stack"]));
});

test("the same graph gives the same picture", () => {
  const places = (picture: Frame) =>
    [...allSpots(picture)].map(({ box, x, y }) => [box.key, x, y, ...(box.frame?.layout.segments ?? [])]);
  forEveryPicture((picture, scene, folds, nodes) => {
    expect(places(buildNow(sceneOf(nodes, scene.tree.grouping).build(folds)))).toEqual(places(picture));
  });
});

test("a chain of 100,000 nodes is a straight line, and does not overflow the stack", () => {
  const nodes = Array.from({ length: 100_000 }, (_, i) => ({
    label: "relu",
    module: [],
    inputs: i ? [i - 1] : [],
  }));
  const flat = buildNow(sceneOf(nodes, "none").build(foldsAt(0)));
  expect(flat.boxes.length).toBe(100_000);
  expect(new Set(flat.layout.x).size).toBe(1);
  const folded = buildNow(sceneOf(nodes).build(foldsAt(0)));
  expect(folded.boxes.map(({ face }) => face.caption)).toEqual(["", "99999 × 1 op"]);
});

test("the main path is straight, and a residual edge goes round it", () => {
  const nodes = [[], [0], [1], [2], [3, 0], [4]].map((inputs) => ({ label: "op", module: [], inputs }));
  const { layout, edges } = buildNow(sceneOf(nodes).build(foldsAt(0)));
  expect(new Set(layout.x).size).toBe(1);
  expect(edges.some(({ from, to }) => from === 0 && to === 4)).toBe(true);
});
