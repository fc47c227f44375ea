/** The dataflow between the nodes that get a box. An op is its place in `nodes`. */

import { type Lists, listBy } from "../layout/layers";
import { rank } from "../layout/rank";
import { type Graph, ID, OP, USES, WIDTH } from "../schema/graph";
import { DRAWN, type Hiding, ROW } from "./hiding";
import { forwardOrder } from "./ordering";

/** An edge is long if its ends are more than this many rows apart when nothing is grouped. */
export const LONG_EDGE = 64;

export interface Carried {
  node: number;
  output: number | null;
  /** The dequantise node that was folded into the edge, or -1. */
  via: number;
}

export class Flow {
  readonly graph: Graph;
  /** Inputs come before their users, and a subgraph before the node that calls it. */
  readonly nodes: number[] = [];
  /** The op of each node, or -1. */
  readonly opOf: Int32Array;

  /** The edges into op i are `first[i]..first[i + 1]`. `from` is -1 for a source left out. */
  readonly first: Int32Array;
  readonly from: number[] = [];
  readonly to: number[] = [];
  /** Most values are a node's only output, and have its number. The rest follow the nodes. */
  readonly value: number[] = [];
  readonly long: Uint8Array;
  /** The first parameter that each op reads as a row, or -1. */
  readonly weightOf: Int32Array;
  /** Values that nodes which were left out use. */
  readonly leaving: number[] = [];
  /** Whether the graph's own order of nodes is not the order of flow. */
  private readonly reordered: boolean;
  private readonly others: Carried[] = [];
  private readonly otherIds = new Map<string, number>();
  private outgoing?: Lists;
  private fanOuts?: Int32Array;

  /** With `only`, the other nodes are left out. */
  constructor(
    readonly hiding: Hiding,
    only?: Set<number>,
  ) {
    const { graph, state } = hiding;
    this.graph = graph;
    this.opOf = new Int32Array(graph.size).fill(-1);
    const waiting: [node: number, end: number][] = [];
    for (let node = 0; node <= graph.size; node++) {
      while (waiting.length && waiting[waiting.length - 1][1] <= node)
        this.add((waiting.pop() as number[])[0]);
      if (state[node] !== DRAWN || (only && !only.has(node))) continue;
      const bodies = graph.subgraphs.length ? graph.nesting(node).bodies : undefined;
      if (bodies) waiting.push([node, bodies.reduce((end, body) => end + body.size, node + 1)]);
      else this.add(node);
    }

    this.first = new Int32Array(this.nodes.length + 1);
    this.weightOf = new Int32Array(this.nodes.length);
    this.reordered = !this.connect();
    if (this.reordered) {
      const order = forwardOrder(this.nodes.length, this.from, this.to).map((op) => this.nodes[op]);
      this.nodes.length = this.from.length = this.to.length = this.value.length = 0;
      for (const node of order) this.add(node);
      this.connect();
    }
    for (let node = 0; only && node < graph.size; node++) {
      if (state[node] !== DRAWN || only.has(node)) continue;
      this.eachInput(node, (source, output, via) => {
        if (this.opOf[source] >= 0) this.leaving.push(this.valueId(source, output, via));
      });
    }
    this.long = this.findLong();
  }

  /** Returns whether every op came after its inputs. */
  private connect(): boolean {
    const { graph, hiding } = this;
    const { state } = hiding;
    let ordered = true;
    const { cells } = graph;
    let op = 0;
    const weightOf = this.weightOf.fill(-1);
    // A graph with very many inputs has its parameters among them.
    const learned = graph.tables.ops.map(({ role }) => role !== "buffer" && role !== "constant");
    const connect = (node: number, output: number | null, via: number) => {
      if (state[node] === ROW) {
        if (weightOf[op] < 0 && learned[cells[node * WIDTH + OP]]) weightOf[op] = node;
        return;
      }
      if (this.opOf[node] > op) ordered = false;
      this.from.push(this.opOf[node]);
      this.to.push(op);
      this.value.push(output === 0 && via < 0 ? node : this.valueId(node, output, via));
    };
    for (; op < this.nodes.length; op++) {
      const node = this.nodes[op];
      if (graph.subgraphs.length) {
        this.eachInput(node, connect);
      } else {
        // The common case, without the calls: this loop runs before the first picture.
        const uses = graph.tables.uses[cells[node * WIDTH + USES]];
        for (let i = 0; i < uses.length; i++) {
          const used = graph.nodeOfId[cells[node * WIDTH + ID] - uses[i][0]];
          if (state[used] === DRAWN) connect(used, uses[i][1], -1);
          else if (state[used] !== ROW) hiding.resolve(node, uses[i], connect);
          else if (weightOf[op] < 0 && learned[cells[used * WIDTH + OP]]) weightOf[op] = used;
        }
      }
      this.first[op + 1] = this.from.length;
    }
    return ordered;
  }

  /** Compares two nodes by their place in a list, which is the order of flow. */
  readonly byPlace = (a: number, b: number): number =>
    (this.reordered && this.opOf[a] - this.opOf[b]) || a - b;

  private add(node: number): void {
    this.opOf[node] = this.nodes.push(node) - 1;
  }

  /** A control-flow op is fed by its bodies, which in turn take its operands. */
  eachInput(node: number, visit: (node: number, output: number | null, via: number) => void): void {
    const { graph, hiding } = this;
    const uses = graph.uses(node);
    const { bodies, outer } = graph.nesting(node);
    const holder = graph.subgraphs[graph.holder[node]];
    if (outer && holder.body.kind === "nested") {
      for (const use of graph.uses(holder.caller)) hiding.resolve(holder.caller, use, visit);
    } else if (outer) {
      hiding.resolve(node, outer, visit);
    }
    if (!bodies) {
      for (let i = 0; i < uses.length; i++) hiding.resolve(node, uses[i], visit);
      return;
    }
    const taken = new Set<number>();
    let end = node + 1;
    for (const body of bodies) {
      for (const last = end + body.size; end < last; end++) {
        if (graph.subgraphs[graph.holder[end]].caller !== node) continue;
        const operand = graph.nesting(end).outer;
        if (operand) taken.add(graph.used(end, operand));
        if (graph.look(end).form === "output") visit(end, null, -1);
      }
    }
    for (const use of uses) if (!taken.has(graph.used(node, use))) hiding.resolve(node, use, visit);
  }

  private valueId(node: number, output: number | null, via: number): number {
    if (output === 0 && via < 0) return node;
    // Each user of a quantised value may have a dequantise node of its own.
    const key = `${node} ${output} ${via < 0 ? "" : this.graph.look(via).caption}`;
    let id = this.otherIds.get(key);
    if (id === undefined) {
      id = this.graph.size + this.others.push({ node, output, via }) - 1;
      this.otherIds.set(key, id);
    }
    return id;
  }

  carried(value: number): Carried {
    return this.others[value - this.graph.size] ?? { node: value, output: 0, via: -1 };
  }

  /** The op that makes a value, or -1 if it was left out. */
  source(value: number): number {
    return this.opOf[value < this.graph.size ? value : this.carried(value).node];
  }

  /** The edges that leave an op. */
  edgesFrom(op: number): Int32Array {
    const count = this.nodes.length;
    this.outgoing ??= listBy(
      count + 1,
      this.from.map((source) => (source < 0 ? count : source)),
    );
    return this.outgoing.items.subarray(this.outgoing.first[op], this.outgoing.first[op + 1]);
  }

  /** How many edges leave an op. The first picture asks this, and so need not wait for their lists. */
  fanOut(op: number): number {
    if (!this.fanOuts) {
      const counts = new Int32Array(this.nodes.length);
      const { from } = this;
      for (let e = 0; e < from.length; e++) if (from[e] >= 0) counts[from[e]]++;
      this.fanOuts = counts;
    }
    return this.fanOuts[op];
  }

  private findLong(): Uint8Array {
    const { from, to } = this;
    let ordinary = true;
    for (let e = 0; e < from.length; e++) if (from[e] < 0 || from[e] >= to[e]) ordinary = false;
    const forward = (_: number, e: number) => from[e] >= 0 && from[e] < to[e];
    const count = this.nodes.length;
    const row = ordinary ? rank(count, from, to) : rank(count, from.filter(forward), to.filter(forward));
    const long = new Uint8Array(from.length);
    for (let e = 0; e < from.length; e++) if (row[to[e]] - row[from[e]] > LONG_EDGE) long[e] = 1;
    return long;
  }

  /** The ops within `steps` edges of some ops, going up, down or both ways. */
  reach(ops: number[], up: boolean, down: boolean, steps = Number.POSITIVE_INFINITY): Set<number> {
    const found = new Set(ops);
    for (let front = ops, step = 0; front.length && step < steps; step++) {
      const next: number[] = [];
      const visit = (op: number) => {
        if (op >= 0 && !found.has(op)) next.push(op);
        if (op >= 0) found.add(op);
      };
      for (const op of front) {
        for (let e = this.first[op]; up && e < this.first[op + 1]; e++) visit(this.from[e]);
        if (down) for (const e of this.edgesFrom(op)) visit(this.to[e]);
      }
      front = next;
    }
    return found;
  }
}
