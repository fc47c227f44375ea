/**
 * Horizontal coordinates, after Brandes and Köpf: align vertices into vertical blocks in four
 * directions, pack the blocks, and take the middle of the four results. Links on the main path
 * are aligned before any others, so it stays straight and a residual edge goes round it.
 */

import { type Layers, type Lists, listBy, MAIN, OTHER } from "./layers";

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
    const x = pack(layers, new Alignment(layers, i < 2, sign), sign, left, right);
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

/** A row at a time, in small methods: an engine compiles those long before it would one large loop. */
class Alignment implements Blocks {
  readonly root: Int32Array;
  readonly shift: Float64Array;
  /** The link by which each vertex is aligned, or -1. */
  private readonly chosen: Int32Array;
  private readonly bound: Int32Array;
  private readonly links: Lists;
  private readonly ends: number[];
  private readonly candidates: number[] = [];

  constructor(
    private readonly layers: Layers,
    private readonly downward: boolean,
    private readonly sign: number,
  ) {
    const count = layers.position.length;
    this.links = downward ? layers.up : layers.down;
    this.ends = downward ? layers.top : layers.bottom;
    this.root = new Int32Array(count);
    this.shift = new Float64Array(count);
    this.bound = new Int32Array(count);
    this.chosen = new Int32Array(count).fill(-1);
    for (let step = 0; step < layers.rowCount; step++) this.row(downward ? step : layers.rowCount - 1 - step);
  }

  private row(r: number): void {
    const { sign, chosen, bound, ends } = this;
    const { rows, position } = this.layers;
    const size = rows.first[r + 1] - rows.first[r];
    const start = sign > 0 ? rows.first[r] : rows.first[r + 1] - 1;
    for (let level = MAIN, left = size; level >= OTHER && left > 0; level--) {
      // A new alignment must fit between those that links of higher priority have made.
      for (let i = size - 1, limit = position.length; i >= 0; i--) {
        const v = rows.items[start + sign * i];
        bound[v] = limit;
        if (chosen[v] >= 0) limit = sign * position[ends[chosen[v]]];
      }
      for (let i = 0, last = -position.length; i < size; i++) {
        const v = rows.items[start + sign * i];
        if (chosen[v] < 0 && this.choose(v, level, last)) left--;
        if (chosen[v] >= 0) last = sign * position[ends[chosen[v]]];
      }
    }
  }

  /** Aligns a vertex by one of its median links, if that ends past `last`. */
  private choose(v: number, level: number, last: number): boolean {
    const { sign, candidates, root, shift } = this;
    const { position, priority, leave, enter } = this.layers;
    const { first, items } = this.links;
    let count = 0;
    for (let k = first[v]; k < first[v + 1]; k++)
      if (priority[items[k]] >= level) candidates[count++] = items[k];
    root[v] = v;
    for (let m = 0; m < 2 && count > 0; m++) {
      const link = candidates[(count - (sign > 0 ? 1 - m : m)) >> 1];
      const u = this.ends[link];
      if (sign * position[u] <= last || sign * position[u] >= this.bound[v]) continue;
      this.chosen[v] = link;
      root[v] = root[u];
      shift[v] = shift[u] + (this.downward ? 1 : -1) * (leave[link] - enter[link]);
      return true;
    }
    return false;
  }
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
