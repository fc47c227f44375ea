/**
 * Horizontal coordinates, after Brandes and Köpf: align vertices into vertical blocks in four
 * directions, pack the blocks, and take the middle of the four results. Links on the main path
 * are aligned before any others, so it stays straight and a residual edge goes round it.
 */

import { type Layers, listBy, MAIN, OTHER } from "./layers";

const BOX_GAP = 24;
const LINE_GAP = 12;

export function place(layers: Layers): Float64Array {
  const { problem, boxes, row } = layers;
  const count = row.length;
  const left = new Float64Array(count);
  const right = new Float64Array(count);
  for (let v = 0; v < count; v++) {
    const solid = v < boxes && problem.width[v] > 0;
    left[v] = right[v] = solid ? (problem.width[v] + BOX_GAP) / 2 : LINE_GAP / 2;
    if (v < boxes) right[v] += problem.beside[v];
  }
  sortLinks(layers);
  const results: Float64Array[] = [];
  const extents: [number, number][] = [];
  for (let i = 0; i < 4; i++) {
    const sign = i % 2 ? -1 : 1;
    const x = pack(layers, align(layers, i < 2, sign), sign, left, right);
    let low = Number.POSITIVE_INFINITY;
    let high = Number.NEGATIVE_INFINITY;
    for (let v = 0; v < count; v++) {
      low = Math.min(low, x[v] - left[v]);
      high = Math.max(high, x[v] + right[v]);
    }
    results.push(x);
    extents.push([low, high]);
  }
  const narrowest = extents.reduce((a, b) => (b[1] - b[0] < a[1] - a[0] ? b : a));
  const [s0, s1, s2, s3] = extents.map((extent, i) => narrowest[i % 2] - extent[i % 2]);
  const x = new Float64Array(count);
  for (let v = 0; v < count; v++) {
    const a = results[0][v] + s0;
    const b = results[1][v] + s1;
    const c = results[2][v] + s2;
    const d = results[3][v] + s3;
    x[v] = (a + b + c + d - Math.min(a, b, c, d) - Math.max(a, b, c, d)) / 2;
  }
  return x;
}

/** Puts each vertex's links in the left-to-right order of their other ends. */
function sortLinks({ up, down, top, bottom, position, leave, enter }: Layers): void {
  for (const [links, ends, at] of [
    [up, top, leave],
    [down, bottom, enter],
  ] as const) {
    const compare = (a: number, b: number) => position[ends[a]] - position[ends[b]] || at[a] - at[b];
    for (let v = 0; v < position.length; v++) {
      if (links.first[v + 1] - links.first[v] < 2) continue;
      links.items.subarray(links.first[v], links.first[v + 1]).sort(compare);
    }
  }
}

interface Blocks {
  root: Int32Array;
  /** A vertex's distance from its block's root, which fixed ports cause. */
  shift: Float64Array;
}

function align(layers: Layers, downward: boolean, sign: number): Blocks {
  const { rows, rowCount, position, priority } = layers;
  const { first, items } = downward ? layers.up : layers.down;
  const ends = downward ? layers.top : layers.bottom;
  const root = new Int32Array(position.length);
  for (let v = 0; v < root.length; v++) root[v] = v;
  const shift = new Float64Array(root.length);
  const bound = new Float64Array(root.length);
  const chosen = new Int32Array(root.length).fill(-1);
  const candidates: number[] = [];
  for (let step = 1; step < rowCount; step++) {
    const r = downward ? step : rowCount - 1 - step;
    const size = rows.first[r + 1] - rows.first[r];
    const start = sign > 0 ? rows.first[r] : rows.first[r + 1] - 1;
    for (let level = MAIN, left = size; level >= OTHER && left > 0; level--) {
      // A new alignment must fit between those that links of higher priority have made.
      for (let i = size - 1, limit = Number.POSITIVE_INFINITY; i >= 0; i--) {
        const v = rows.items[start + sign * i];
        bound[v] = limit;
        if (chosen[v] >= 0) limit = sign * position[chosen[v]];
      }
      for (let i = 0, last = Number.NEGATIVE_INFINITY; i < size; i++) {
        const v = rows.items[start + sign * i];
        let count = 0;
        for (let k = first[v]; chosen[v] < 0 && k < first[v + 1]; k++) {
          if (priority[items[k]] >= level) candidates[count++] = items[k];
        }
        for (let m = 0; m < 2 && count > 0 && chosen[v] < 0; m++) {
          const link = candidates[(count - (sign > 0 ? 1 - m : m)) >> 1];
          const u = ends[link];
          if (sign * position[u] <= last || sign * position[u] >= bound[v]) continue;
          chosen[v] = u;
          left--;
          root[v] = root[u];
          shift[v] = shift[u] + (downward ? 1 : -1) * (layers.leave[link] - layers.enter[link]);
        }
        if (chosen[v] >= 0) last = sign * position[chosen[v]];
      }
    }
  }
  return { root, shift };
}

/** Pushes blocks towards one side, then lets those with slack close up on their neighbours. */
function pack(
  { rows, row }: Layers,
  { root, shift }: Blocks,
  sign: number,
  left: Float64Array,
  right: Float64Array,
): Float64Array {
  const near: number[] = [];
  const far: number[] = [];
  const gap: number[] = [];
  const waiting = new Int32Array(root.length);
  for (let i = 0; i + 1 < rows.items.length; i++) {
    const a = rows.items[i];
    const b = rows.items[i + 1];
    if (row[a] !== row[b]) continue;
    near.push(root[sign > 0 ? a : b]);
    far.push(root[sign > 0 ? b : a]);
    gap.push(shift[a] + right[a] + left[b] - shift[b]);
    waiting[root[sign > 0 ? b : a]]++;
  }
  const { first, items } = listBy(root.length, near);
  const at = new Float64Array(root.length);
  const queue: number[] = [];
  for (let v = 0; v < root.length; v++) if (root[v] === v && !waiting[v]) queue.push(v);
  for (let q = 0; q < queue.length; q++) {
    for (let k = first[queue[q]]; k < first[queue[q] + 1]; k++) {
      const next = far[items[k]];
      at[next] = Math.max(at[next], at[queue[q]] + gap[items[k]]);
      if (--waiting[next] === 0) queue.push(next);
    }
  }
  for (let q = queue.length - 1; q >= 0; q--) {
    let limit = Number.POSITIVE_INFINITY;
    for (let k = first[queue[q]]; k < first[queue[q] + 1]; k++) {
      limit = Math.min(limit, at[far[items[k]]] - gap[items[k]]);
    }
    if (limit < Number.POSITIVE_INFINITY) at[queue[q]] = limit;
  }
  const x = new Float64Array(root.length);
  for (let v = 0; v < x.length; v++) x[v] = sign * at[root[v]] + shift[v];
  return x;
}
