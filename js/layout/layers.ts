/** The problem with every edge cut into links between neighbouring rows. */

import { FREE, type Problem } from "./problem";

/** Lists of integers, packed: list i is `items[first[i]..first[i + 1]]`. */
export interface Lists {
  first: Int32Array;
  items: Int32Array;
}

/** The indexes of `keys`, listed by key. */
export function listBy(count: number, keys: ArrayLike<number>): Lists {
  const first = new Int32Array(count + 1);
  for (let i = 0; i < keys.length; i++) first[keys[i] + 1]++;
  for (let k = 0; k < count; k++) first[k + 1] += first[k];
  const next = first.slice(0, count);
  const items = new Int32Array(keys.length);
  for (let i = 0; i < keys.length; i++) items[next[keys[i]]++] = i;
  return { first, items };
}

export const MAIN = 3;
export const PASSING = 2;
export const OTHER = 1;

/** Vertices are the boxes, and after them the points at which nets pass through rows. */
export class Layers {
  readonly boxes: number;
  readonly row: number[];
  readonly rowCount: number;
  /** Vertices row by row. Ordering rearranges them, and keeps `position` to match. */
  readonly rows: Lists;
  readonly position: Int32Array;

  readonly top: number[] = [];
  readonly bottom: number[] = [];
  readonly leave: number[] = [];
  readonly enter: number[] = [];
  readonly net: number[] = [];
  /** The edge that a link completes, or -1. */
  readonly edge: number[] = [];
  readonly priority: number[] = [];
  readonly up: Lists;
  readonly down: Lists;

  constructor(readonly problem: Problem) {
    const { from, to, net, leave, enter } = problem;
    this.boxes = problem.row.length;
    const row = problem.row.slice();
    const main = mainEdges(problem);
    const chains: number[][] = [];
    for (let e = 0; e < from.length; e++) {
      let last = from[e];
      const span = row[to[e]] - row[last];
      if (span > 1) {
        chains[net[e]] ??= [];
        const chain = chains[net[e]];
        for (let step = chain.length; step < span - 1; step++) {
          chain.push(row.push(row[last] + step + 1) - 1);
          if (step) this.link(chain[step - 1], chain[step], 0, 0, net[e], -1, PASSING);
          else this.link(last, chain[0], leave[e], 0, net[e], -1, OTHER);
        }
        last = chain[span - 2];
      }
      const offset = enter[e] === FREE ? 0 : enter[e];
      const priority = span === 1 && main[e] ? MAIN : OTHER;
      this.link(last, to[e], span > 1 ? 0 : leave[e], offset, net[e], e, priority);
    }
    this.row = row;
    this.rowCount = row.reduce((most, r) => Math.max(most, r + 1), 0);
    this.rows = listBy(this.rowCount, row);
    this.position = new Int32Array(row.length);
    this.up = listBy(row.length, this.bottom);
    this.down = listBy(row.length, this.top);
  }

  private link(u: number, v: number, du: number, dv: number, net: number, e: number, p: number) {
    this.top.push(u);
    this.bottom.push(v);
    this.leave.push(du);
    this.enter.push(dv);
    this.net.push(net);
    this.edge.push(e);
    this.priority.push(p);
  }
}

/** The edges that are both the heaviest way into their end and out of their start. */
function mainEdges({ from, to, mass, row, minor }: Problem): Uint8Array {
  const rows = row.reduce((most, r) => Math.max(most, r + 1), 0);
  const order = listBy(
    rows,
    to.map((v) => row[v]),
  ).items.filter((e) => !minor[e]);
  const above = new Float64Array(mass.length);
  const below = new Float64Array(mass.length);
  for (let i = 0; i < order.length; i++) {
    const e = order[i];
    above[to[e]] = Math.max(above[to[e]], above[from[e]] + mass[from[e]]);
  }
  for (let i = order.length - 1; i >= 0; i--) {
    const e = order[i];
    below[from[e]] = Math.max(below[from[e]], below[to[e]] + mass[to[e]]);
  }
  const main = new Uint8Array(from.length);
  for (let e = 0; e < from.length; e++) {
    const u = from[e];
    const v = to[e];
    main[e] = +(!minor[e] && above[v] === above[u] + mass[u] && below[u] === below[v] + mass[v]);
  }
  return main;
}
