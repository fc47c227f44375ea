/** Orders each row so that few edges cross: barycentre sweeps, then swaps of neighbours. */

import type { Layers, Lists } from "./layers";

/** Below this many vertices, more starts and sweeps cost nothing that anyone would notice. */
const SMALL = 1500;

export function order(layers: Layers): void {
  const ordering = new Ordering(layers);
  const small = layers.row.length < SMALL;
  let best = layers.rows.items;
  let fewest = Number.POSITIVE_INFINITY;
  for (const downward of small ? [true, false] : [true]) {
    ordering.start(downward);
    let least = Number.POSITIVE_INFINITY;
    for (let sweep = 0, stale = 0; fewest > 0 && stale < (small ? 4 : 2); sweep++) {
      if (sweep > (small ? 16 : 4)) break;
      if (sweep) ordering.sweep((sweep % 2 === 0) === downward, sweep % 4 < 2);
      const crossings = ordering.crossings();
      stale = crossings < least ? 0 : stale + 1;
      least = Math.min(least, crossings);
      if (crossings < fewest) [fewest, best] = [crossings, layers.rows.items.slice()];
    }
    if (fewest === 0) break;
  }
  layers.rows.items.set(best);
  ordering.renumber();
}

class Ordering {
  /** Where each link meets its upper and lower vertex, as a fraction of one position. */
  private readonly atTop: Float64Array;
  private readonly atBottom: Float64Array;
  private readonly key: Float64Array;

  constructor(private readonly layers: Layers) {
    const { top, bottom, leave, enter, problem } = layers;
    this.atTop = new Float64Array(top.length);
    this.atBottom = new Float64Array(top.length);
    for (let l = 0; l < top.length; l++) {
      if (leave[l]) this.atTop[l] = (0.8 * leave[l]) / problem.width[top[l]];
      if (enter[l]) this.atBottom[l] = (0.8 * enter[l]) / problem.width[bottom[l]];
    }
    this.key = new Float64Array(layers.row.length);
  }

  /** Depth first, in program order, which keeps each branch together. */
  start(downward: boolean): void {
    const { rows, row, top, bottom, up, down, boxes } = this.layers;
    const [links, ends, back] = downward ? [down, bottom, up] : [up, top, down];
    const next = rows.first.slice();
    const seen = new Uint8Array(row.length);
    const stack: number[] = [];
    for (let i = 0; i < boxes; i++) {
      const root = downward ? i : boxes - 1 - i;
      if (back.first[root] === back.first[root + 1]) stack.push(root);
      while (stack.length) {
        const v = stack.pop() as number;
        if (seen[v]) continue;
        seen[v] = 1;
        rows.items[next[row[v]]++] = v;
        // Lines that pass a row go on the left, since labels and chips are on the right.
        for (let passing = 0; passing < 2; passing++) {
          for (let k = links.first[v + 1] - 1; k >= links.first[v]; k--) {
            if (+(ends[links.items[k]] >= boxes) === passing) stack.push(ends[links.items[k]]);
          }
        }
      }
    }
    this.renumber();
  }

  renumber(): void {
    const { rows, position, row } = this.layers;
    for (let i = 0; i < rows.items.length; i++) {
      position[rows.items[i]] = i - rows.first[row[rows.items[i]]];
    }
  }

  sweep(downward: boolean, swapTies: boolean): void {
    const { rows, rowCount, position, up, down, top, bottom } = this.layers;
    const [links, ends, at] = downward ? [up, top, this.atTop] : [down, bottom, this.atBottom];
    const { key } = this;
    const byKey = (a: number, b: number) => key[a] - key[b] || position[a] - position[b];
    for (let step = 1; step < rowCount; step++) {
      const r = downward ? step : rowCount - 1 - step;
      const [first, end] = [rows.first[r], rows.first[r + 1]];
      if (end - first < 2) continue;
      // A vertex with no neighbour on this side keeps its place.
      const movers: number[] = [];
      for (let i = first; i < end; i++) {
        const v = rows.items[i];
        let sum = 0;
        for (let k = links.first[v]; k < links.first[v + 1]; k++) {
          sum += position[ends[links.items[k]]] + at[links.items[k]];
        }
        key[v] = sum / (links.first[v + 1] - links.first[v]);
        if (!Number.isNaN(key[v])) movers.push(v);
      }
      movers.sort(byKey);
      for (let i = first, m = 0; i < end; i++) {
        if (!Number.isNaN(key[rows.items[i]])) rows.items[i] = movers[m++];
        position[rows.items[i]] = i - first;
      }
    }
    for (let round = 0; round < 4 && this.swap(swapTies && round === 0); round++);
  }

  private swap(ties: boolean): boolean {
    const { rows, row, position, up, down, top, bottom } = this.layers;
    let swapped = false;
    for (let i = 0; i + 1 < rows.items.length; i++) {
      const a = rows.items[i];
      const b = rows.items[i + 1];
      if (row[a] !== row[b]) continue;
      this.crossed = 0;
      const gain = this.gain(a, b, up, top, this.atTop) + this.gain(a, b, down, bottom, this.atBottom);
      if (gain > 0 || (ties && gain === 0 && this.crossed > 0)) {
        rows.items[i] = b;
        rows.items[i + 1] = a;
        position[a]++;
        position[b]--;
        swapped = true;
      }
    }
    return swapped;
  }

  private crossed = 0;

  /** How many fewer crossings there would be on one side if `a` and `b` changed places. */
  private gain(a: number, b: number, links: Lists, ends: number[], at: Float64Array): number {
    const { position } = this.layers;
    const { first, items } = links;
    if ((first[a + 1] - first[a]) * (first[b + 1] - first[b]) > 4096) return 0;
    let gain = 0;
    for (let i = first[a]; i < first[a + 1]; i++) {
      const mine = position[ends[items[i]]] + at[items[i]];
      for (let j = first[b]; j < first[b + 1]; j++) {
        const sign = Math.sign(mine - position[ends[items[j]]] - at[items[j]]);
        gain += sign;
        if (sign > 0) this.crossed++;
      }
    }
    return gain;
  }

  /** Counts inversions between each pair of rows, with a Fenwick tree. */
  crossings(): number {
    const { rows, rowCount, position, down, bottom } = this.layers;
    const tree = new Int32Array(position.length + 1);
    let total = 0;
    for (let r = 0; r + 1 < rowCount; r++) {
      const size = rows.first[r + 2] - rows.first[r + 1];
      const starts = rows.first[r + 1] - rows.first[r];
      let count = 0;
      tree.fill(0, 0, size + 1);
      for (let i = rows.first[r]; starts > 1 && i < rows.first[r + 1]; i++) {
        const v = rows.items[i];
        for (let k = down.first[v]; k < down.first[v + 1]; k++) {
          total += count;
          for (let p = position[bottom[down.items[k]]] + 1; p > 0; p -= p & -p) total -= tree[p];
        }
        for (let k = down.first[v]; k < down.first[v + 1]; k++, count++) {
          for (let p = position[bottom[down.items[k]]] + 1; p <= size; p += p & -p) tree[p]++;
        }
      }
      total += this.portCrossings(r);
    }
    return total;
  }

  /** Links that share a box still cross if they meet it at fixed points in the other order. */
  private portCrossings(r: number): number {
    const { rows, position, up, down, top, bottom } = this.layers;
    let total = 0;
    for (let side = 0; side < 2; side++) {
      const { first, items } = side ? up : down;
      const here = side ? this.atBottom : this.atTop;
      const ends = side ? top : bottom;
      for (let i = rows.first[r + side]; i < rows.first[r + side + 1]; i++) {
        const v = rows.items[i];
        const end = Math.min(first[v + 1], first[v] + 16);
        for (let a = first[v]; a < end; a++) {
          for (let b = a + 1; b < end; b++) {
            const apart = position[ends[items[a]]] - position[ends[items[b]]];
            if ((here[items[a]] - here[items[b]]) * apart < 0) total++;
          }
        }
      }
    }
    return total;
  }
}
