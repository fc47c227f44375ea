/** What has changed in a graph since its baseline, in the terms that the picture uses. */

import { type Change, isChange, type Link } from "../schema/change";
import type { Graph } from "../schema/graph";
import type { Flow } from "./flow";
import { DRAWN, Hiding, QUANTIZER } from "./hiding";

export class Changes {
  /** The links that involve an op, by the node that is drawn for them. */
  readonly byHost = new Map<number, Link[]>();
  /** The same links, in the order of the picture. */
  readonly shown: { link: Link; host: number }[] = [];
  private readonly old: Hiding;

  constructor(
    readonly baseline: Graph,
    readonly change: Change,
    { hiding, byPlace }: Flow,
  ) {
    this.old = new Hiding(baseline);
    for (const link of change.links) {
      if (!isChange(link)) continue;
      const own = link.after.findLast((node) => hiding.state[node] === DRAWN);
      const folded = link.after.find((node) => hiding.state[node] === QUANTIZER);
      let host = own ?? (folded === undefined ? -1 : hiding.host(folded));
      if (!link.after.length && this.replaced(link).length) host = this.nearest(link.before[0], hiding);
      if (host < 0) continue;
      this.shown.push({ link, host });
      this.byHost.set(host, [...(this.byHost.get(host) ?? []), link]);
    }
    this.shown.sort((a, b) => byPlace(a.host, b.host));
  }

  /** The ops that a link took away. Weights, checks and `getitem` are not worth naming. */
  replaced(link: Link): number[] {
    return link.before.filter((node) => [DRAWN, QUANTIZER].includes(this.old.state[node]));
  }

  /** A removed node is shown beside what became of its nearest neighbour. */
  private nearest(start: number, hiding: Hiding): number {
    const { baseline, change } = this;
    const seen = new Set([start]);
    for (const node of seen) {
      const heir = change.from(node).after.findLast((n) => hiding.state[n] === DRAWN);
      if (heir !== undefined) return heir;
      if (seen.size > 64) break;
      for (const use of baseline.uses(node))
        if (baseline.used(node, use) >= 0) seen.add(baseline.used(node, use));
      for (const user of baseline.users(node).slice(0, 8)) seen.add(user);
    }
    return hiding.state.lastIndexOf(DRAWN);
  }
}
