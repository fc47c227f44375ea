/** Hashes that are equal for ops and groups which would be drawn alike. */

import type { Change } from "../schema/change";
import { MARK, OP, OUTPUTS, USES, WIDTH } from "../schema/graph";
import type { Flow } from "./flow";
import type { Child, Group } from "./group";

export function mix(a: number, b: number): number {
  const h = Math.imul(a ^ Math.imul(b, 0x9e3779b1), 0x85ebca6b);
  return (h ^ (h >>> 15)) | 0;
}

function hashText(text: string): number {
  let h = 17;
  for (let i = 0; i < text.length; i++) h = mix(h, text.charCodeAt(i));
  return h;
}

export class Signatures {
  private readonly byOp: number[] = [];
  private readonly byMark: number[];
  private readonly deep: Int32Array;
  private readonly visit: Int32Array;
  private visits = 0;

  constructor(
    private readonly flow: Flow,
    private readonly change?: Change,
  ) {
    const { marks } = flow.graph.tables;
    this.byMark = marks.map((m) => hashText(`${m.status}${m.backend}${m.notes?.map((n) => n.title)}`));
    this.deep = new Int32Array(flow.nodes.length);
    this.visit = new Int32Array(flow.nodes.length);
  }

  /** A group's covers its wiring, but not the order of its ops, which a partitioner shuffles. */
  of(child: Child): number {
    if (typeof child === "number") return this.own(child);
    if (child.signature === undefined) {
      const { first, from } = this.flow;
      const { deep, visit } = this;
      const { ops } = child;
      const stamp = ++this.visits;
      let total = ops.length;
      for (let i = 0; i < ops.length; i++) {
        const op = ops[i];
        let h = this.own(op);
        for (let e = first[op]; e < first[op + 1]; e++)
          h = mix(h, visit[from[e]] === stamp ? deep[from[e]] : 1);
        deep[op] = h;
        visit[op] = stamp;
        total = (total + h) | 0;
      }
      child.signature = total;
    }
    return child.signature;
  }

  /** Whether an edge goes from one group straight to another. */
  feeds(source: Group, target: Group): boolean {
    const { first, from } = this.flow;
    return target.ops.some((op) => from.slice(first[op], first[op + 1]).some((u) => source.indexOf(u) >= 0));
  }

  /** Constants are left out: layers may differ in an index or a scale, and still be one stack. */
  private own(op: number): number {
    const { graph, nodes } = this.flow;
    const { cells } = graph;
    const at = nodes[op] * WIDTH;
    const index = cells[at + OP];
    if (this.byOp[index] === undefined) {
      const { form, label, weights } = graph.tables.ops[index].look;
      this.byOp[index] = hashText(form === "input" ? form : label + (weights ? JSON.stringify(weights) : ""));
    }
    const link = this.change?.changed(nodes[op]);
    const rest =
      cells[at + OUTPUTS] * 4099 +
      graph.tables.uses[cells[at + USES]].length * 16 +
      (link ? link.kind.length : 0);
    return mix(this.byOp[index] ^ this.byMark[cells[at + MARK]], rest);
  }
}
