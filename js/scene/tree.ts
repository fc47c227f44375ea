/** The groups of a graph. A group's children are worked out only when it is opened. */

import type { Change } from "../schema/change";
import { SCOPE, WIDTH } from "../schema/graph";
import type { Flow } from "./flow";
import { type Child, Group, holds } from "./group";
import { type Grouping, type Place, Places, relative } from "./places";
import { foldRepeats } from "./repeats";
import { findRuns } from "./runs";
import { cutSections } from "./sections";
import { Signatures } from "./signatures";

/** A module that holds this much of a graph is a wrapper, and gets no frame. */
const WRAPPER_SHARE = 0.85;

export class Tree {
  readonly root: Group;
  private readonly places: Place[];
  private readonly signatures: Signatures;

  constructor(
    readonly flow: Flow,
    readonly grouping: Grouping,
    change?: Change,
  ) {
    const places = new Places(flow, grouping);
    const ops = new Int32Array(flow.nodes.length);
    this.places = new Array(ops.length);
    const { cells, subgraphs } = flow.graph;
    const plain = grouping === "module" && !subgraphs.length;
    for (let op = 0, last = Number.NaN; op < ops.length; op++) {
      const scope = cells[flow.nodes[op] * WIDTH + SCOPE];
      ops[op] = op;
      this.places[op] = plain && scope === last ? this.places[op - 1] : places.of(op);
      last = scope;
    }
    if (grouping === "module") this.adoptStrays();
    this.root = new Group("root", "", "", places.root, ops);
    this.signatures = new Signatures(flow, change);
    if (grouping === "none") this.root.children = Array.from(ops);
  }

  /**
   * An op with no module path, as a gradient's sum or a careless pass's node is, would cut its
   * module in two. It is drawn in the innermost one that holds the ops on both sides of it.
   */
  private adoptStrays(): void {
    const { graph, nodes } = this.flow;
    const { places } = this;
    const stray = (op: number) =>
      places[op].kind === "root" && graph.scope(nodes[op]) < 0 && graph.look(nodes[op]).form === "op";
    for (let start = 1, end = 2; start < places.length; start = end++) {
      if (places[start].kind !== "root" || !stray(start)) continue;
      while (end < places.length && stray(end)) end++;
      const shared = places[start - 1].chain.findLast(
        (place, i) => place.kind === "module" && places[end]?.chain[i] === place,
      );
      if (shared) places.fill(shared, start, end);
    }
  }

  children(group: Group): Child[] {
    if (!group.children) {
      let children = group.parts;
      if (!children) children = foldRepeats(this.modules(group), group.place, this.signatures);
      group.children = group.kind === "stack" ? children : cutSections(this.flow, children, group.place);
      const taken = new Map<string, number>();
      for (const child of group.children) {
        if (typeof child === "number") continue;
        const name = child.name || child.title;
        const count = (taken.get(name) ?? 0) + 1;
        taken.set(name, count);
        child.name = count > 1 ? `${name}#${count}` : name;
        child.parent = group;
      }
    }
    return group.children;
  }

  /** The groups round an op, outermost first, without the root. */
  around(op: number): Group[] {
    const path: Group[] = [];
    for (let group: Child | undefined = this.root; typeof group === "object"; ) {
      if (group !== this.root) path.push(group);
      group = this.children(group).find((child) => typeof child !== "number" && holds(child, op));
    }
    return path;
  }

  private modules(group: Group, place = group.place, ops = group.ops): Child[] {
    const depth = place.chain.length;
    const inner: (Place | undefined)[] = new Array(ops.length);
    for (let i = 0; i < ops.length; i++) inner[i] = this.places[ops[i]].chain[depth];
    const children: Child[] = [];
    for (const run of findRuns(this.flow, ops, inner)) {
      const isModule = run.place?.kind === "module";
      if (!run.place || (isModule && run.ops.length === 1)) {
        children.push(run.ops[0]);
      } else if (
        isModule &&
        group === this.root &&
        run.ops.length > Math.max(WRAPPER_SHARE * group.ops.length, 30)
      ) {
        for (const child of this.modules(group, run.place, run.ops)) children.push(child);
      } else {
        children.push(this.group(run.place, run.ops, group.place.module));
      }
    }
    return children;
  }

  /** A module that only calls one other is drawn as one frame. */
  private group(outer: Place, ops: Int32Array, seenFrom: string): Group {
    let place = outer;
    for (;;) {
      const next: Place | undefined = this.places[ops[0]].chain[place.chain.length];
      const depth = place.chain.length;
      if (outer.kind !== "module" || !next || ops.some((op) => this.places[op].chain[depth] !== next)) break;
      place = next;
    }
    const named = place.kind === "module" ? place : outer;
    const title = outer.kind === "module" ? relative(named.name, seenFrom) : outer.name;
    const group = new Group(outer.kind, title, named.type, place, ops);
    group.name = outer.call ? `${title}@${outer.call}` : title;
    return group;
  }
}
