/** Paints the edges of one frame, and finds the one at a point. */

import { EDGE, firstWhere, NET, PREVIOUS, SEGMENT, TURN, X1, X2, Y1, Y2 } from "../layout/problem";
import { holds } from "../scene/group";
import type { Frame, Net } from "../scene/picture";
import { measure, SMALL } from "../scene/text";
import type { Pen } from "./pen";
import { FAINT, NAMES, type Sight } from "./sight";

const RADIUS = 7;
const HEAD_LENGTH = 7;
const LABEL_HEIGHT = 19;
const MOST_SEGMENTS = 6000;

/** `x` and `y` are the frame's corner. Only rows from `first` up to `end` are painted. */
export function paintEdges(
  pen: Pen,
  sight: Sight,
  frame: Frame,
  x: number,
  y: number,
  first: number,
  end: number,
): void {
  const { theme, window, scale, lit } = sight;
  const { segments, firstSegment } = frame.layout;
  const [left, top] = [x + frame.left, y + frame.top];
  const chosen = chosenSegments(sight, frame);
  const shining = lit && litSegments(sight, frame);
  // Faint, plain, selected, and feedback.
  const passes: number[][] = [[], [], [], []];
  const stride = Math.ceil(
    (firstSegment[end] - firstSegment[first]) / MOST_SEGMENTS / (scale < NAMES ? 1 : 50),
  );
  for (let s = firstSegment[first]; s < firstSegment[end]; s += stride) {
    const [x1, x2] = [left + segments[s * SEGMENT + X1], left + segments[s * SEGMENT + X2]];
    if (Math.max(x1, x2) < window.x - 8 || Math.min(x1, x2) > window.x + window.width + 8) continue;
    const plain = frame.nets[segments[s * SEGMENT + NET]].back ? 3 : 1;
    passes[chosen?.has(s) ? 2 : !shining || shining.has(s) ? plain : 0].push(s * SEGMENT);
  }
  const { alpha } = pen;
  passes.forEach((pass, kind) => {
    if (!pass.length) return;
    const color = kind === 2 ? theme.accent : kind === 3 ? theme.modified : theme.edge;
    pen.alpha = kind ? alpha : alpha * FAINT;
    const tips: number[] = [];
    for (const s of pass) {
      const edge = frame.edges[segments[s + EDGE]];
      const fromPort = segments[s + Y1] === 0 && frame.ins.size > 0;
      const toPort = edge && edge.to >= frame.boxes.length;
      const [x1, x2] = [left + segments[s + X1], left + segments[s + X2]];
      const y2 = toPort ? y + frame.height : top + segments[s + Y2];
      pen.move(x1, fromPort ? y : top + segments[s + Y1]);
      if (x1 !== x2) elbow(pen, x1, x2, top + segments[s + TURN]);
      pen.line(x2, edge?.arrow ? y2 - HEAD_LENGTH + 1 : y2);
      if (edge?.arrow && scale >= NAMES) tips.push(x2, y2, -HEAD_LENGTH);
      if (frame.nets[segments[s + NET]].back && segments[s + PREVIOUS] < 0)
        tips.push(x1, top + segments[s + Y1], HEAD_LENGTH);
    }
    pen.finish({ stroke: color, width: Math.max(kind === 2 ? 2 : 1.25, 0.6 / scale), dashed: kind === 3 });
    for (let i = 0; i < tips.length; i += 3) {
      pen.move(tips[i], tips[i + 1]);
      pen.line(tips[i] - 3.8, tips[i + 1] + tips[i + 2]);
      pen.line(tips[i] + 3.8, tips[i + 1] + tips[i + 2]);
    }
    pen.finish({ fill: color });
  });
  pen.alpha = alpha;
}

/** The net whose line or label is nearest to a point of the layout, within `reach`. Only the point's row is searched. */
export function netAt({ layout, nets }: Frame, x: number, y: number, reach: number): Net | undefined {
  const { rowTop, firstSegment, segments } = layout;
  const row = firstWhere(0, rowTop.length - 1, (r) => rowTop[r + 1] >= y);
  const outside = (at: number, a: number, b: number) => Math.max(Math.min(a, b) - at, at - Math.max(a, b), 0);
  let [nearest, least] = [-1, reach];
  for (let s = firstSegment[row] * SEGMENT; s < firstSegment[row + 1] * SEGMENT; s += SEGMENT) {
    const [x1, y1, x2, y2, turn, net] = [X1, Y1, X2, Y2, TURN, NET].map((field) => segments[s + field]);
    const label = segments[s + PREVIOUS] < 0 ? nets[net].label : "";
    const isOnLabel =
      label && !outside(x, x1, x1 + 7 + measure(label, SMALL)) && !outside(y, y1, y1 + LABEL_HEIGHT);
    const distance = Math.min(
      Math.hypot(x - x1, outside(y, y1, turn)),
      Math.hypot(y - turn, outside(x, x1, x2)),
      Math.hypot(x - x2, outside(y, turn, y2)),
      isOnLabel ? reach : Number.POSITIVE_INFINITY,
    );
    if (distance <= least) [nearest, least] = [net, distance];
  }
  return nets[nearest];
}

function elbow(pen: Pen, x1: number, x2: number, y: number): void {
  const radius = Math.min(RADIUS, Math.abs(x2 - x1) / 2);
  const along = Math.sign(x2 - x1) * radius;
  pen.line(x1, y - radius);
  pen.bend(x1, y, x1 + along, y);
  pen.line(x2 - along, y);
  pen.bend(x2, y, x2, y + radius);
}

const chosen = new WeakMap<Frame, { of: unknown; segments: Set<number> }>();
const shining = new WeakMap<Frame, { of: unknown; segments: Set<number> }>();

/** The segments of the edges that pass a test, worked out once for each selection. */
function segmentsOf(
  cache: typeof chosen,
  of: unknown,
  frame: Frame,
  test: (edge: number, net: number) => boolean,
) {
  let known = cache.get(frame);
  if (!known || known.of !== of) {
    known = { of, segments: new Set() };
    const { segments, lastSegment } = frame.layout;
    for (let edge = 0; edge < lastSegment.length; edge++) {
      let s = lastSegment[edge];
      if (!test(edge, segments[s * SEGMENT + NET])) continue;
      for (; s >= 0 && !known.segments.has(s); s = segments[s * SEGMENT + PREVIOUS]) known.segments.add(s);
    }
    cache.set(frame, known);
  }
  return known.segments;
}

function chosenSegments({ selected, flow, edge: values }: Sight, frame: Frame): Set<number> | undefined {
  if (values)
    return segmentsOf(chosen, values, frame, (_, net) => frame.nets[net].values.some((v) => values.has(v)));
  if (!selected?.ops.size || selected.ops.size > 200) return undefined;
  let users: Map<number, number[]> | undefined;
  return segmentsOf(chosen, selected, frame, (edge, net) => {
    if (!users) {
      users = new Map();
      for (const op of selected.ops) {
        for (const value of flow.value.slice(flow.first[op], flow.first[op + 1]))
          users.set(value, [...(users.get(value) ?? []), op]);
      }
    }
    const target = frame.boxes[frame.edges[edge].to];
    const leadsTo = (op: number) => (target ? holds(target.child, op) : frame.group.indexOf(op) < 0);
    return frame.nets[net].values.some(
      (value) => selected.ops.has(flow.source(value)) || users?.get(value)?.some(leadsTo),
    );
  });
}

function litSegments({ lit, flow }: Sight, frame: Frame): Set<number> {
  return segmentsOf(shining, lit, frame, (edge, net) => {
    const target = frame.boxes[frame.edges[edge].to];
    return (
      (!target || !!lit?.count(target.child)) &&
      frame.nets[net].values.some((value) => lit?.ops.has(flow.source(value)))
    );
  });
}
