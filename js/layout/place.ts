/**
 * Horizontal coordinates, after Brandes and Köpf: align vertices into vertical blocks in four
 * directions, pack the blocks, and take the middle of the four results. Links on the main path
 * are aligned before any others, so it stays straight and a residual edge goes round it.
 *
 * That leaves wide gaps round a large box, such as an open group. So a second step keeps only the
 * alignments that matter, narrows the whole, and draws each block towards those it is linked to.
 */

import { type Layers, type Lists, listBy, MAIN, OTHER, PASSING } from "./layers";

const BOX_GAP = 20;
const LINE_GAP = 12;
/** A layout is not squeezed to less than this width, which fits any screen. */
const NARROW = 560;
/** A little spare width saves many bends. */
const SLACK = 40;
/** Larger layouts are read a part at a time, and skip the second step. */
const MOST_TIGHTENED = 1500;
const LARGE = 400;
const ROUNDS = 8;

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
    const x = new Packing(layers, new Alignment(layers, i < 2, sign), sign, left, right).closed();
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
  const branches = layers.rows.items.length > layers.rowCount;
  return branches && count <= MOST_TIGHTENED ? tighten(layers, x, left, right) : x;
}

/** Fits the blocks into little more than the least width, starting from their `wanted` places. */
function tighten(layers: Layers, wanted: Float64Array, left: Float64Array, right: Float64Array) {
  const blocks = new Alignment(layers, true, 1, firmPriorities(layers));
  const { root, shift } = blocks;
  const packing = new Packing(layers, blocks, 1, left, right);
  const { order, near, far, gap } = packing;
  const [low, high] = [new Float64Array(root.length), new Float64Array(root.length)];
  let [start, end] = [Number.POSITIVE_INFINITY, Number.NEGATIVE_INFINITY];
  root.forEach((block, v) => {
    low[block] = Math.max(low[block], left[v] - shift[v]);
    high[block] = Math.max(high[block], right[v] + shift[v]);
    [start, end] = [Math.min(start, wanted[v] - left[v]), Math.max(end, wanted[v] + right[v])];
  });
  const least = packing.pushed(low.slice()).reduce((most, x, v) => Math.max(most, x + high[v]), 0);
  const width = Math.max(least, Math.min(end - start, Math.max(least + SLACK, NARROW)));
  const at = packing.pushed(low.map((x, v) => Math.max(x, ((wanted[v] - start) * width) / (end - start))));
  const [before, after] = [listBy(root.length, far), packing.after];
  const mostOf = (block: number) => {
    let most = width - high[block];
    for (const k of listed(after, block)) most = Math.min(most, at[far[k]] - gap[k]);
    return most;
  };
  for (const block of [...order].reverse()) at[block] = Math.min(at[block], mostOf(block));

  // Each block goes to where a middle one of its links is straight, as far as its neighbours allow.
  const pulls = pullsOn(layers, blocks);
  for (let round = 0; round < ROUNDS; round++) {
    for (const block of order.reverse()) {
      const places = pulls[block].map(([other, offset]) => at[other] + offset).sort((a, b) => a - b);
      const [a = at[block], b = a] = [places[(places.length - 1) >> 1], places[places.length >> 1]];
      let x = Math.max(low[block], at[block] - a < b - at[block] ? a : b);
      for (const k of listed(before, block)) x = Math.max(x, at[near[k]] + gap[k]);
      at[block] = Math.min(x, mostOf(block));
    }
  }
  return wanted.map((_, v) => at[root[v]] + shift[v]);
}

/** For each block, the places that it is drawn to, as distances from other blocks. */
function pullsOn(layers: Layers, { root, shift }: Blocks) {
  const pulls: [other: number, offset: number][][] = Array.from(root, () => []);
  layers.top.forEach((u, link) => {
    const v = layers.bottom[link];
    const offset = shift[u] + layers.leave[link] - layers.enter[link] - shift[v];
    if (root[u] === root[v]) return;
    pulls[root[v]].push([root[u], offset]);
    pulls[root[u]].push([root[v], -offset]);
  });
  // A line from a port keeps beside the main path for as long as it can, wherever it ends.
  const main = layers.top[layers.priority.indexOf(MAIN)];
  const solid = new Set(root.filter((_, v) => layers.problem.width[v] > 0));
  for (const block of new Set(root)) {
    const isPort = block < layers.boxes && !solid.has(block);
    if (isPort && main !== undefined && listed(layers.down, block).length === 1)
      pulls[block] = [[root[main], shift[main]]];
  }
  return pulls;
}

/** Chains and passing lines stay straight but for rows with a large box. The main path bends only between two such rows. */
function firmPriorities({ problem, row, top, bottom, up, down, priority }: Layers): number[] {
  const crowded = new Set(row.filter((_, v) => problem.width[v] > LARGE));
  return priority.map((given, link) => {
    const [u, v] = [top[link], bottom[link]];
    const large = +crowded.has(row[u]) + +crowded.has(row[v]);
    if (given === MAIN) return large < 2 ? MAIN : 0;
    if (large) return 0;
    return given === PASSING || listed(down, u).length + listed(up, v).length === 2 ? given : 0;
  });
}

function listed({ first, items }: Lists, key: number): Int32Array {
  return items.subarray(first[key], first[key + 1]);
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
    /** Of each link. One of 0 aligns nothing. */
    private readonly priority = layers.priority,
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
    const { sign, candidates, root, shift, priority } = this;
    const { position, leave, enter } = this.layers;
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

/** The least distances between blocks that are side by side in some row. */
class Packing {
  readonly near: number[] = [];
  readonly far: number[] = [];
  readonly gap: number[] = [];
  /** Those distances, by their near block. */
  readonly after: Lists;
  /** Each block comes after all that are on its near side. */
  readonly order: number[] = [];

  constructor(
    { rows, row }: Layers,
    private readonly blocks: Blocks,
    private readonly sign: number,
    left: Float64Array,
    right: Float64Array,
  ) {
    const { root, shift } = blocks;
    const { near, far, gap, order } = this;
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
    this.after = listBy(root.length, near);
    const { first, items } = this.after;
    for (let v = 0; v < root.length; v++) if (root[v] === v && !waiting[v]) order.push(v);
    for (const block of order) {
      for (let k = first[block]; k < first[block + 1]; k++)
        if (--waiting[far[items[k]]] === 0) order.push(far[items[k]]);
    }
  }

  /** Moves blocks from `at` towards the far side, until none overlaps another. */
  pushed(at: Float64Array): Float64Array {
    const { far, gap } = this;
    const { first, items } = this.after;
    for (const block of this.order) {
      for (let k = first[block]; k < first[block + 1]; k++)
        at[far[items[k]]] = Math.max(at[far[items[k]]], at[block] + gap[items[k]]);
    }
    return at;
  }

  /** Each vertex's place, with the blocks at the near side, and those with slack closed up on their neighbours. */
  closed(): Float64Array {
    const { far, gap, order, sign } = this;
    const { root, shift } = this.blocks;
    const { first, items } = this.after;
    const at = this.pushed(new Float64Array(root.length));
    for (let q = order.length - 1; q >= 0; q--) {
      let limit = Number.POSITIVE_INFINITY;
      for (let k = first[order[q]]; k < first[order[q] + 1]; k++) {
        limit = Math.min(limit, at[far[items[k]]] - gap[items[k]]);
      }
      if (limit < Number.POSITIVE_INFINITY) at[order[q]] = limit;
    }
    return shift.map((by, v) => sign * at[root[v]] + by);
  }
}
