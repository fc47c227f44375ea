/**
 * The links between two graphs, and between graphs that several changes lie between.
 *
 * Python has the same rules for composing, counting and describing links. The cases in
 * `tests/samples/changes.json` hold the two together.
 */

import type { Graph } from "./graph";
import type { Links } from "./wire";

export type LinkKind = Links["others"][number][0];
export type Evidence = Links["others"][number][3];

export interface Link {
  kind: LinkKind;
  before: number[];
  after: number[];
  evidence: Evidence;
}

/** The kinds of link that count as a change, in the order in which they are listed. */
export const CHANGED = ["replaced", "added", "modified", "removed"] as const;

/** From the surest evidence to the least sure. */
const STRENGTH: Evidence[] = ["identity", "hook", "from_node", "provenance", "debug_handle", "structure"];

/** A link is only as sure as its weakest part. */
function weaker(a: Evidence, b: Evidence): Evidence {
  return a === b || STRENGTH.indexOf(a) > STRENGTH.indexOf(b) ? a : b;
}

/** Whether a link is highlighted. Wiring, such as a partition's border, is no change. */
export function isChange({ kind }: Link): boolean {
  return (CHANGED as readonly string[]).includes(kind);
}

export function isOp(graph: Graph, node: number): boolean {
  return ["op", "quantize", "dequantize"].includes(graph.look(node).form);
}

/** The ops among some nodes, or all of the nodes if none is an op. */
export function opsAmong(graph: Graph, nodes: number[]): number[] {
  const ops = nodes.filter((node) => isOp(graph, node));
  return ops.length ? ops : nodes;
}

/** Whether a node only names a subgraph, or hands a value into or out of one. */
function isBorder(graph: Graph, node: number): boolean {
  const { form } = graph.look(node);
  if (form !== "pick") return form === "body" || (graph.holder[node] >= 0 && /^(in|out)put$/.test(form));
  const [use] = graph.uses(node);
  const source = use ? graph.used(node, use) : -1;
  return source >= 0 && !!graph.nesting(source).bodies;
}

/** Whether an op only came to write into memory that it is given, or that memory was added. */
function isOutForm(link: Link, before: Graph, after: Graph): boolean {
  const [olds, news] = [opsAmong(before, link.before), opsAmong(after, link.after)];
  const [[b], [a]] = [olds, news];
  const isScratch = (node: number) => node >= 0 && after.look(node).form === "scratch";
  if (news.length !== 1 || olds.length > 1) return false;
  if (!olds.length) return isScratch(a);
  const { target } = after.op(a);
  return (
    before.look(b).label === after.look(a).label &&
    before.op(b).target !== target &&
    (target.endsWith("out") || after.uses(a).some((use) => isScratch(after.used(a, use))))
  );
}

/** A rewrite's text, such as "mul, add -> addcmul". Kept nodes and wiring have none. */
export function describe(link: Link, before: Graph, after: Graph): string {
  if (link.kind === "kept" || link.kind === "wiring") return "";
  // Files of early releases count borders and `.out` forms as changes.
  if (
    link.kind === "added"
      ? isBorder(after, link.after[0])
      : link.kind === "removed" && isBorder(before, link.before[0])
  )
    return `${link.kind} at a subgraph's border`;
  if (isOutForm(link, before, after)) return ".out forms and their allocs";
  const sides = (name: (graph: Graph, node: number) => string) =>
    [before, after].map((graph, i) =>
      opsAmong(graph, i ? link.after : link.before)
        .map((node) => name(graph, node))
        .join(", "),
    );
  let [from, to] = sides((graph, node) => graph.look(node).label);
  // Two overloads of an op have one label.
  if (link.kind === "replaced" && from === to) [from, to] = sides((graph, node) => graph.op(node).target);
  return link.kind === "replaced" || (from && to && from !== to)
    ? `${from} -> ${to}`
    : `${link.kind} ${from || to}`;
}

export class Change {
  /** Every link but those of one node kept as it was, which are most. */
  readonly links: Link[] = [];
  private readonly ofBefore = new Map<number, Link>();
  private readonly ofAfter = new Map<number, Link>();
  private readonly forward: Int32Array;
  private readonly backward: Int32Array;
  private readonly evidence: Evidence[];

  constructor(
    readonly beforeSize: number,
    readonly afterSize: number,
    { kept, others }: Links = { kept: [], others: [] },
  ) {
    this.forward = new Int32Array(beforeSize).fill(-1);
    this.backward = new Int32Array(afterSize).fill(-1);
    this.evidence = new Array(afterSize);
    for (const [b, a, count, evidence] of kept) {
      for (let i = 0; i < count; i++) this.keep(b + i, a + i, evidence);
    }
    for (const [kind, before, after, evidence] of others) this.add({ kind, before, after, evidence });
  }

  private keep(b: number, a: number, evidence: Evidence): void {
    this.forward[b] = a;
    this.backward[a] = b;
    this.evidence[a] = evidence;
  }

  private add(link: Link): void {
    this.links.push(link);
    for (const b of link.before) this.ofBefore.set(b, link);
    for (const a of link.after) this.ofAfter.set(a, link);
  }

  from(b: number): Link {
    return this.ofBefore.get(b) ?? this.into(this.forward[b]);
  }

  into(a: number): Link {
    const before = [this.backward[a]];
    return this.ofAfter.get(a) ?? { kind: "kept", before, after: [a], evidence: this.evidence[a] };
  }

  /** The link of a node of the later graph, unless the node was just kept or is wiring. */
  changed(a: number): Link | undefined {
    const link = this.backward[a] < 0 ? this.ofAfter.get(a) : undefined;
    return link && isChange(link) ? link : undefined;
  }

  /** How many nodes of the later graph have a link of this kind. Removed ones are of the earlier graph. */
  count(kind: LinkKind): number {
    return this.links.reduce((n, k) => (k.kind === kind ? n + (k.after.length || k.before.length) : n), 0);
  }

  /** This change and then `next`, as one. Links that share a node in between merge. */
  followedBy(next: Change): Change {
    const result = new Change(this.beforeSize, next.afterSize);
    const seen = new Uint8Array(this.afterSize);
    for (let m = 0; m < this.afterSize; m++) {
      if (this.backward[m] >= 0 && next.forward[m] >= 0) {
        const later = next.evidence[next.forward[m]];
        result.keep(this.backward[m], next.forward[m], weaker(this.evidence[m], later));
      } else if (!seen[m]) {
        for (const link of this.merge(next, m, seen)) result.add(link);
      }
    }
    for (const link of this.links) if (!link.after.length) result.add(link);
    for (const link of next.links) if (!link.before.length) result.add(link);
    return result;
  }

  private merge(next: Change, start: number, seen: Uint8Array): Link[] {
    const earlier = new Set<Link>();
    const later = new Set<Link>();
    const queue = [start];
    const visit = (links: Set<Link>, link: Link, middle: number[]) => {
      if (!links.has(link)) for (const m of middle) queue.push(m);
      links.add(link);
    };
    for (const m of queue) {
      if (seen[m]) continue;
      seen[m] = 1;
      const [first, second] = [this.into(m), next.from(m)];
      visit(earlier, first, first.after);
      visit(later, second, second.before);
    }
    const ascending = (a: number, b: number) => a - b;
    const before = [...earlier].flatMap((link) => link.before).sort(ascending);
    const after = [...later].flatMap((link) => link.after).sort(ascending);
    const parts = [...earlier, ...later];
    const telling = parts.filter((link) => link.kind !== "kept");
    const evidence = parts.map((link) => link.evidence).reduce(weaker);
    const wiring = telling.every((link) => link.kind === "wiring") && "wiring";
    const gone = wiring || (parts.some((link) => link.kind === "elsewhere") ? "elsewhere" : "removed");
    if (!after.length) return before.map((b) => ({ kind: gone, before: [b], after, evidence }));
    if (!before.length) return after.map((a) => ({ kind: wiring || "added", before, after: [a], evidence }));
    const onlyModified = telling.every((link) => link.kind === "modified");
    const kind = !telling.length ? "kept" : onlyModified ? "modified" : "replaced";
    return [{ kind, before, after, evidence }];
  }
}
