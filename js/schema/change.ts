/** The links between two graphs, and between graphs that several changes lie between. */

import type { Links } from "./wire";

export type LinkKind = Links["others"][number][0];
export type Evidence = Links["others"][number][3];

export interface Link {
  kind: LinkKind;
  before: number[];
  after: number[];
  evidence: Evidence;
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

  /** The link of a node of the later graph, unless the node was just kept. */
  changed(a: number): Link | undefined {
    const link = this.backward[a] < 0 ? this.ofAfter.get(a) : undefined;
    return link?.kind === "kept" ? undefined : link;
  }

  /** This change and then `next`, as one. Links that share a node in between merge. */
  followedBy(next: Change): Change {
    const result = new Change(this.beforeSize, next.afterSize);
    const seen = new Uint8Array(this.afterSize);
    for (let m = 0; m < this.afterSize; m++) {
      if (this.backward[m] >= 0 && next.forward[m] >= 0) {
        const later = next.evidence[next.forward[m]];
        result.keep(this.backward[m], next.forward[m], later === "identity" ? this.evidence[m] : later);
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
    const telling = [...earlier, ...later].filter((link) => link.kind !== "kept");
    const inferred = telling.find((link) => link.evidence === "structure");
    const { evidence } = inferred ?? telling[0] ?? [...later][0];
    if (!after.length) return before.map((b) => ({ kind: "removed", before: [b], after, evidence }));
    if (!before.length) return after.map((a) => ({ kind: "added", before, after: [a], evidence }));
    const onlyModified = telling.every((link) => link.kind === "modified");
    const kind = !telling.length ? "kept" : onlyModified ? "modified" : "replaced";
    return [{ kind, before, after, evidence }];
  }
}
