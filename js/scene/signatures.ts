/** Hashes that are equal for ops and groups which would be drawn alike. */

import type { Change } from "../schema/change";
import { MARK, OP, OUTPUTS, problemsOf, USES, WIDTH } from "../schema/graph";
import type { Flow } from "./flow";
import type { Child, Group } from "./group";

export function mix(a: number, b: number): number {
  const h = Math.imul(a ^ Math.imul(b, 0x9e3779b1), 0x85ebca6b);
  return (h ^ (h >>> 15)) | 0;
}

export function hashText(text: string): number {
  let h = 17;
  for (let i = 0; i < text.length; i++) h = mix(h, text.charCodeAt(i));
  return h;
}

export class Signatures {
  private readonly byOp: number[] = [];
  private readonly byWeights: number[] = [];
  private readonly byOutputs: number[] = [];
  private readonly byMark: number[];
  private readonly deep: Int32Array;
  private readonly visit: Int32Array;
  private visits = 0;

  constructor(
    readonly flow: Flow,
    readonly change?: Change,
  ) {
    const { marks } = flow.graph.tables;
    this.byMark = marks.map((m) => hashText(`${m.status}${m.backend}${problemsOf(m).map((n) => n.title)}`));
    this.deep = new Int32Array(flow.nodes.length);
    this.visit = new Int32Array(flow.nodes.length);
  }

  /** What must be equal for two children to be layers of one stack. Modules may differ in size. */
  of(child: Child): number {
    if (typeof child === "number") return mix(this.own(child), this.ownSizes(child));
    const second = child.kind === "module" ? child.variant : this.sizes(child);
    return mix(this.structure(child), second);
  }

  /** Covers a group's ops and wiring, but not their sizes, nor their order, which a partitioner shuffles. */
  structure(child: Child): number {
    if (typeof child === "number") return this.own(child);
    if (child.hashes === undefined) this.hash(child);
    return (child.hashes as number[])[0];
  }

  sizes(group: Group): number {
    if (group.hashes === undefined) this.hash(group);
    return (group.hashes as number[])[1];
  }

  /** A group's ops in an order that is the same for all groups of its structure. */
  sorted(group: Group): Int32Array {
    this.hash(group);
    return group.ops.slice().sort((a, b) => this.deep[a] - this.deep[b] || a - b);
  }

  /** Whether an edge goes from one group straight to another. */
  feeds(source: Group, target: Group): boolean {
    const { first, from } = this.flow;
    return target.ops.some((op) => from.slice(first[op], first[op + 1]).some((u) => source.indexOf(u) >= 0));
  }

  private hash(group: Group): void {
    const { first, from } = this.flow;
    const { deep, visit } = this;
    const { ops } = group;
    const stamp = ++this.visits;
    let structure = ops.length;
    let sizes = 0;
    let order = 0;
    for (let i = 0; i < ops.length; i++) {
      const op = ops[i];
      let h = this.own(op);
      for (let e = first[op]; e < first[op + 1]; e++)
        h = mix(h, visit[from[e]] === stamp ? deep[from[e]] : 1);
      deep[op] = h;
      visit[op] = stamp;
      structure = (structure + h) | 0;
      order = (Math.imul(order, 31) + h) | 0;
      sizes = (sizes + Math.imul(h | 1, this.ownSizes(op))) | 0;
    }
    group.hashes = [structure, sizes, order];
  }

  /** Arguments are left out. `variants.ts` compares those among all the layers of a list. */
  private own(op: number): number {
    const { graph, nodes } = this.flow;
    const { cells, tables } = graph;
    const at = nodes[op] * WIDTH;
    const index = cells[at + OP];
    const outputs = cells[at + OUTPUTS];
    if (this.byOp[index] === undefined) {
      const { form, label, weights } = tables.ops[index].look;
      this.byOp[index] = hashText(form === "input" ? form : label);
      this.byWeights[index] = weights ? hashText(JSON.stringify(weights)) : 0;
    }
    this.byOutputs[outputs] ??= hashText(tables.outputs[outputs][0]?.dtype ?? "");
    const link = this.change?.changed(nodes[op]);
    const rest = this.byOutputs[outputs] + tables.uses[cells[at + USES]].length * 16;
    const plain = mix(this.byOp[index] ^ this.byMark[cells[at + MARK]], rest);
    return link ? mix(plain, hashText(link.kind)) : plain;
  }

  /** `own` must have seen the op. */
  private ownSizes(op: number): number {
    const { cells } = this.flow.graph;
    const at = this.flow.nodes[op] * WIDTH;
    return cells[at + OUTPUTS] + this.byWeights[cells[at + OP]];
  }
}
