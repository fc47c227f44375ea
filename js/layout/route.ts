/** Vertical coordinates, and edges as right-angled lines that turn between the rows. */

import type { Layers } from "./layers";
import { EDGE, FREE, type Layout, NET, PREVIOUS, SEGMENT, TURN, X1, X2, Y1, Y2 } from "./problem";

const BEFORE_TURNS = 8;
const TRACK = 7;
const AFTER_TURNS = 17;
const PLAIN_GAP = 20;
const PORT_GAP = 12;
const MOST_TRACKS = 48;

export function route(layers: Layers, x: Float64Array): Layout {
  const { problem, boxes, rows, rowCount, down, up, top, bottom } = layers;
  const width = normalise(layers, x);
  const arrival = arrivals(layers, x);
  const y = new Float64Array(boxes);
  const rowTop = new Float64Array(rowCount + 1);
  const ordered = new Int32Array(boxes);
  const firstBox = new Int32Array(rowCount + 1);
  const segments = new Float64Array(top.length * SEGMENT);
  const firstSegment = new Int32Array(rowCount + 1);
  const lastSegment = new Int32Array(problem.from.length);
  const segmentOf = new Int32Array(top.length);
  let placed = 0;
  let count = 0;
  for (let r = 0; r < rowCount; r++) {
    let tallest = 0;
    let clear = 0;
    for (let i = rows.first[r]; i < rows.first[r + 1]; i++) {
      const v = rows.items[i];
      const height = v < boxes ? problem.height[v] : 0;
      if (v < boxes) {
        y[v] = rowTop[r];
        ordered[placed++] = v;
        tallest = Math.max(tallest, height);
        clear = Math.max(clear, height + problem.below[v]);
      }
      for (let k = down.first[v]; k < down.first[v + 1]; k++, count++) {
        const link = down.items[k];
        const s = count * SEGMENT;
        segments[s + X1] = x[v] + layers.leave[link];
        segments[s + Y1] = rowTop[r] + height;
        segments[s + X2] = x[bottom[link]] + arrival[link];
        segments[s + NET] = layers.net[link];
        segments[s + EDGE] = layers.edge[link];
        segments[s + PREVIOUS] = v < boxes ? -1 : segmentOf[up.items[up.first[v]]];
        segmentOf[link] = count;
        if (layers.edge[link] >= 0) lastSegment[layers.edge[link]] = count;
      }
    }
    firstBox[r + 1] = placed;
    firstSegment[r + 1] = count;
    const start = rowTop[r] + Math.max(clear, tallest + BEFORE_TURNS) + 3;
    const tracks = assignTracks(segments, firstSegment[r], count, start);
    const straight = rowTop[r] + Math.max(clear + 10, tallest + (tallest ? PLAIN_GAP : 10));
    const next = tracks ? start + (tracks - 1) * TRACK + AFTER_TURNS : straight;
    rowTop[r + 1] = r + 1 < rowCount ? next : rowTop[r] + tallest;
    for (let s = firstSegment[r]; s < count; s++) segments[s * SEGMENT + Y2] = next;
  }
  const height = rowTop[rowCount];
  const centres = x.slice(0, boxes);
  return {
    width,
    height,
    x: centres,
    y,
    boxes: ordered,
    firstBox,
    rowTop,
    segments,
    firstSegment,
    lastSegment,
  };
}

/** Moves everything so that it starts at zero, and returns the width. */
function normalise({ problem, boxes }: Layers, x: Float64Array): number {
  let low = Number.POSITIVE_INFINITY;
  let high = Number.NEGATIVE_INFINITY;
  for (let v = 0; v < x.length; v++) {
    const half = v < boxes ? problem.width[v] / 2 : 0;
    low = Math.min(low, x[v] - half);
    high = Math.max(high, x[v] + half + (v < boxes ? problem.beside[v] : 0));
  }
  for (let v = 0; v < x.length; v++) x[v] -= low;
  return x.length ? high - low : 0;
}

/** Where each link enters its box: straight down where it can, and clear of the others. */
function arrivals(layers: Layers, x: Float64Array): Float64Array {
  const { problem, boxes, up, top, leave, edge } = layers;
  const at = Float64Array.from(layers.enter);
  for (let v = 0; v < boxes; v++) {
    const [first, end] = [up.first[v], up.first[v + 1]];
    if (first === end || problem.enter[edge[up.items[first]]] !== FREE) continue;
    const mouth = problem.mouth[v];
    const spread = Math.min(mouth, (end - first - 1) * 18);
    const gap = Math.min(PORT_GAP, (2 * mouth) / Math.max(end - first - 1, 1));
    for (let k = first, least = -mouth; k < end; k++) {
      const link = up.items[k];
      const above = x[top[link]] + leave[link] - x[v];
      at[link] = Math.max(least, Math.abs(above) <= mouth ? above : Math.sign(above) * spread);
      least = at[link] + gap;
    }
    for (let k = end - 1, most = mouth; k >= first; k--) {
      at[up.items[k]] = Math.min(at[up.items[k]], most);
      most = at[up.items[k]] - gap;
    }
  }
  return at;
}

interface Run {
  start: number;
  low: number;
  high: number;
  ends: number[];
  track: number;
}

/** Gives each net's horizontal run a height of its own where it would meet another's. */
function assignTracks(segments: Float64Array, first: number, end: number, y: number): number {
  let runs: Map<number, Run> | undefined;
  for (let s = first * SEGMENT; s < end * SEGMENT; s += SEGMENT) {
    const start = segments[s + X1];
    if (Math.abs(start - segments[s + X2]) < 0.5) segments[s + X2] = start;
    const stop = segments[s + X2];
    segments[s + TURN] = y;
    if (start === stop) continue;
    runs ??= new Map();
    const run = runs.get(segments[s + NET]) ?? { start, low: start, high: start, ends: [], track: 0 };
    runs.set(segments[s + NET], run);
    run.low = Math.min(run.low, stop);
    run.high = Math.max(run.high, stop);
    run.ends.push(s);
  }
  if (!runs) return 0;
  // Of two runs that go the same way, the one that starts further along turns first.
  const heading = (run: Run) => (run.high - run.start >= run.start - run.low ? 1 : -1);
  const sorted = [...runs.values()].sort(
    (a, b) => heading(a) - heading(b) || heading(a) * (b.start - a.start),
  );
  if (sorted.length <= MOST_TRACKS) clearStarts(sorted, segments);
  let tracks = 0;
  sorted.forEach((run, i) => {
    for (let j = Math.max(0, i - MOST_TRACKS); j < i; j++) {
      const meets = sorted[j].low < run.high + 6 && run.low < sorted[j].high + 6;
      if (meets) run.track = Math.max(run.track, sorted[j].track + 1);
    }
    const track = run.track % MOST_TRACKS;
    tracks = Math.max(tracks, track + 1);
    for (const s of run.ends) segments[s + TURN] = y + track * TRACK;
  });
  return tracks;
}

/** A run must turn away before another comes down on the line where it started. */
function clearStarts(runs: Run[], segments: Float64Array): void {
  for (let i = 1; i < runs.length; i++) {
    const { start } = runs[i];
    const blocked = runs.findIndex((run) => run.ends.some((s) => Math.abs(segments[s + X2] - start) < 3));
    if (blocked >= 0 && blocked < i) runs.splice(blocked, 0, ...runs.splice(i, 1));
  }
}
