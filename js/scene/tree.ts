/** The groups of a graph. A group's children are worked out only when it is opened. */

import { SCOPE, WIDTH } from "../schema/graph";
import { foldCalls } from "./calls";
import type { Changes } from "./changes";
import type { Flow } from "./flow";
import { Folding } from "./folding";
import { type Child, Group, groupBy, holds, isLoose } from "./group";
import { type Grouping, type Place, Places, relative } from "./places";
import { compareModules, foldRepeats } from "./repeats";
import { findRuns, type Home } from "./runs";
import { cutSections, gatherLooseSetup, gatherPreparation } from "./sections";
import { Signatures } from "./signatures";
import { compareLayers } from "./variants";
import { Work } from "./work";

/** A module that holds this much of a graph is a wrapper, and gets no frame. */
const WRAPPER_SHARE = 0.85;
/** The repeats of a longer stack are not compared in their arguments. */
const MOST_COMPARED = 512;

export class Tree {
  readonly root: Group;
  /** None where every op has a box of its own. */
  readonly folding?: Folding;
  private readonly places: Place[];
  private readonly signatures: Signatures;
  /** The modules that have one op, and so no frame, by that op. */
  private readonly singles = new Map<number, Place>();
  private knownWork?: Work;

  constructor(
    readonly flow: Flow,
    readonly grouping: Grouping,
    changes?: Changes,
    readonly everyOp = false,
  ) {
    if (!everyOp && (grouping === "module" || grouping === "partition"))
      this.folding = new Folding(flow, changes);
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
    this.signatures = new Signatures(flow, changes?.change);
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

  get work(): Work {
    this.knownWork ??= new Work(this.flow);
    return this.knownWork;
  }

  children(group: Group): Child[] {
    if (!group.children) {
      if (group.origin) group.children = Array.from(group.ops);
      else group.children = group.kind === "stack" ? group.layers : this.arrange(group);
      const taken = new Map<string, number>();
      for (const child of group.children) {
        if (typeof child === "number") continue;
        let name = child.name || child.title;
        // A module's first call here has no number, so that the steps of a loop open alike.
        if (taken.has(name) && child.kind === "module" && child.place.call) name += `@${child.place.call}`;
        const count = (taken.get(name) ?? 0) + 1;
        taken.set(name, count);
        child.name = count > 1 ? `${name}#${count}` : name;
        child.parent = group;
      }
    }
    return group.children;
  }

  private arrange(group: Group): Child[] {
    const { flow, signatures } = this;
    const { place } = group;
    let children = group.parts;
    if (!children) {
      children = foldCalls(this.modules(group), (child) => this.called(child), place, signatures);
      compareModules(children, signatures, this.work);
      // The only stacks so far are loops, and each of their steps may call a list of layers.
      const steps = children.flatMap((child) => (typeof child === "number" ? [] : child.layers));
      for (const { parts } of steps) if (parts) compareModules(parts, signatures, this.work);
    }
    if (group.kind !== "section") {
      children = foldRepeats(children, place, signatures);
      for (const child of children)
        if (typeof child !== "number" && child.layers.length) this.describe(child);
      children = gatherPreparation(flow, children, place, this.work);
    }
    if (group.prepares) children = gatherLooseSetup(flow, children, place);
    children = cutSections(flow, children, place, group.kind === "section");
    // A view that is a module of its own, as `nn.Flatten` is, is one of the user's layers.
    return this.folding?.chains(children, place, (op) => this.singles.has(op)) ?? children;
  }

  /** Finds what tells a stack's layers apart, where their being modules of one list has not. */
  private describe(stack: Group): void {
    const { layers } = stack;
    const { signatures } = this;
    // An open stack shows the inside of a layer, which must then hold the op's box and not be it.
    for (const layer of layers) layer.origin = undefined;
    const kinds = groupBy(layers, (layer) => signatures.structure(layer));
    stack.resizes = kinds.some((kind) =>
      kind.some((layer) => signatures.sizes(layer) !== signatures.sizes(kind[0])),
    );
    if (layers[0].parts?.every(isLoose) && layers.length <= MOST_COMPARED) {
      compareLayers(layers, signatures, this.work);
    }
  }

  /** The module that a child is one call of. */
  private called(child: Child): Place | undefined {
    const place =
      typeof child === "number" ? this.singles.get(child) : isLoose(child) ? undefined : child.place;
    return place?.kind === "module" ? place : undefined;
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
    const { folding } = this;
    const inner: Home[] = new Array(ops.length);
    for (let i = 0; i < ops.length; i++)
      inner[i] = this.places[ops[i]].chain[depth] ?? folding?.originOf(ops[i]);
    const children: Child[] = [];
    for (const run of findRuns(this.flow, ops, inner)) {
      if (typeof run.place === "number") {
        for (const child of (folding as Folding).box(run.ops, place)) children.push(child);
        continue;
      }
      const isModule = run.place?.kind === "module";
      if (!run.place || (isModule && run.ops.length === 1)) {
        children.push(run.ops[0]);
        if (run.place) this.singles.set(run.ops[0], run.place);
      } else if (
        isModule &&
        (group === this.root || (group.kind === "module" && !group.place.module)) &&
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
      if (
        outer.kind !== "module" ||
        !outer.module ||
        !next ||
        ops.some((op) => this.places[op].chain[depth] !== next)
      )
        break;
      place = next;
    }
    const named = place.kind === "module" ? place : outer;
    const title = outer.kind === "module" ? relative(named.name, seenFrom) : outer.name;
    const group = new Group(outer.kind, title, title === named.type ? "" : named.type, place, ops);
    return (place.kind === "module" && this.folding?.withOrigin(group)) || group;
  }
}
