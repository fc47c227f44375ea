/**
 * Brings a graph to the level at which the user wrote it. What one op became is one box, and a
 * chain of views is a label on its edge. Both are groups, so no op leaves the flow or any count.
 */

import type { Link } from "../schema/change";
import { ID, OP, problemsOf, WIDTH } from "../schema/graph";
import type { Changes } from "./changes";
import type { Flow } from "./flow";
import { type Child, Group } from "./group";
import type { Place } from "./places";

/** The ops that give out the values of one tensor as they are, in another shape or order. */
const VIEW =
  /^_?(unsafe_|et_)?(view|reshape|permute|transpose|t|expand|(un)?(squeeze|flatten)|slice|select|narrow|alias|detach|contiguous|clone)(_dim_order|_copy|_as)?$/;
/** A box of no more ops than this names them. */
const MOST_NAMED = 3;

export class Folding {
  private readonly views: boolean[];
  private sizes?: Map<number | undefined, number>;

  constructor(
    private readonly flow: Flow,
    private readonly changes?: Changes,
  ) {
    this.views = flow.graph.tables.ops.map(
      ({ op, look }) => op !== "call_module" && look.form === "op" && VIEW.test(look.label),
    );
  }

  /** A number that the ops of one origin share. It is never 0. */
  originOf(op: number): number | undefined {
    const { graph, nodes } = this.flow;
    const { origin, part = 0 } = graph.nesting(nodes[op]);
    return origin && graph.cells[nodes[op] * WIDTH + ID] - part + 1;
  }

  /** The box of some ops of one origin. Views alone get none, unless it has a change to show. */
  box(ops: Int32Array, place: Place): Child[] {
    if (ops.length === 1 || ops.every((op) => this.isView(op) && !this.isChanged(op))) return Array.from(ops);
    const { graph, nodes } = this.flow;
    const named = ops.length > MOST_NAMED ? [] : Array.from(ops, (op) => graph.look(nodes[op]).label);
    return [this.withOrigin(new Group("origin", this.nameOf(ops[0]), named.join(", "), place, ops))];
  }

  /** Marks a group as what one op became, if that is all that it holds. */
  withOrigin(group: Group): Group {
    const { graph, nodes } = this.flow;
    const { ops } = group;
    const origin = this.originOf(ops[0]);
    if (!origin || ops.some((op) => this.originOf(op) !== origin)) return group;
    if (!this.sizes) {
      this.sizes = new Map();
      for (let op = 0; op < nodes.length; op++) {
        const each = this.originOf(op);
        if (each) this.sizes.set(each, (this.sizes.get(each) ?? 0) + 1);
      }
    }
    const links = Array.from(ops, (op) => this.changes?.change.changed(nodes[op]));
    const link = links.every((each) => each?.kind === links[0]?.kind) ? links[0] : undefined;
    const telling = ops.some(
      (op, i) => problemsOf(graph.mark(nodes[op])).length || (links[i] && !link && !this.isView(op)),
    );
    group.origin = { name: this.nameOf(ops[0]), size: this.sizes.get(origin) as number, link, telling };
    return group;
  }

  private nameOf(op: number): string {
    return (this.flow.graph.nesting(this.flow.nodes[op]).origin as string[]).join(" + ");
  }

  private isView(op: number): boolean {
    return this.views[this.flow.graph.cells[this.flow.nodes[op] * WIDTH + OP]];
  }

  /** Whether an op has really changed, or stands beside one that was removed. */
  private isChanged(op: number): boolean {
    const node = this.flow.nodes[op];
    const links = [this.changes?.change.changed(node), ...(this.changes?.byHost.get(node) ?? [])];
    return links.some((link) => link && !this.isViewToViews(link));
  }

  /** Whether torch itself only wrote a view as others, as it writes `transpose` as `permute`. */
  isViewToViews({ kind, evidence, before, after }: Link): boolean {
    const { baseline } = this.changes as Changes;
    return (
      kind === "replaced" &&
      (evidence === "from_node" || evidence === "debug_handle") &&
      before.length === 1 &&
      VIEW.test(baseline.look(before[0]).label) &&
      after.every((node) => VIEW.test(this.flow.graph.look(node).label))
    );
  }

  /** Whether an op is a view that has nothing to tell, and an edge to lie on. */
  folds(op: number): boolean {
    if (!this.isView(op)) return false;
    const { graph, nodes, first } = this.flow;
    const { status, notes } = graph.mark(nodes[op]);
    return (
      (status ?? "delegated") === "delegated" &&
      !notes &&
      !this.isChanged(op) &&
      first[op] < first[op + 1] &&
      this.flow.fanOut(op) > 0
    );
  }

  /** Each chain stands where its last op did. Only that op has users outside it, so no cycle forms. */
  chains(children: Child[], place: Place, stays: (op: number) => boolean): Child[] {
    const { flow } = this;
    const byEnd = new Map<Child, number[]>();
    const folded = new Set<Child>();
    for (const op of children) {
      if (typeof op !== "number" || !this.folds(op) || stays(op)) continue;
      const source = flow.from[flow.first[op]];
      const chain = byEnd.get(source);
      const goesOn = chain && flow.fanOut(source) === 1;
      if (goesOn) byEnd.delete(source);
      byEnd.set(op, goesOn ? [...chain, op] : [op]);
      folded.add(op);
    }
    return children.flatMap((child) => {
      const ops = byEnd.get(child);
      if (!ops) return folded.has(child) ? [] : child;
      const names = ops.map((op) =>
        flow.graph.look(flow.nodes[op]).label.replace(/^_|_copy|_dim_order/g, ""),
      );
      const title =
        names.length > MOST_NAMED ? `${names[0]}, ${names[1]} +${names.length - 2}` : names.join(", ");
      const group = Group.of("views", title, "", place, ops);
      group.name = "views";
      group.children = ops;
      return group;
    });
  }
}
