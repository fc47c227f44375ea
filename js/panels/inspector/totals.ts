/** The counts on the Summary tab. Each is the number of nodes that its row's query finds. */

import { dtypeCounts } from "../../draw/colouring";
import type { Changes } from "../../scene/changes";
import type { Flow } from "../../scene/flow";
import { DRAWN, QUANTIZER } from "../../scene/hiding";
import { describe, isChange } from "../../schema/change";
import { isCall } from "../../state/filters";

export class Tally extends Map<string, number> {
  add(key: string, amount = 1): void {
    this.set(key, (this.get(key) ?? 0) + amount);
  }

  sorted(): [string, number][] {
    return [...this].sort((a, b) => b[1] - a[1]);
  }
}

export function totalsOf({ graph, hiding, byPlace }: Flow) {
  const calls = new Tally();
  const drawn = new Set<string>();
  for (const node of graph.all().sort(byPlace)) {
    if (!isCall(graph, node)) continue;
    const { label, form } = graph.look(node);
    calls.add(label);
    if ((hiding.state[node] === DRAWN || hiding.state[node] === QUANTIZER) && form !== "output")
      drawn.add(label);
  }
  return {
    // Operators that are always hidden, such as asserts, get no row.
    ops: calls.sorted().filter(([label]) => drawn.has(label)),
    dtypes: [...dtypeCounts(graph)].sort((a, b) => b[1] - a[1]),
  };
}

export interface Rewrite {
  /** Its key in Python's `Change.rewrites()`, such as "mul, add -> addcmul". */
  text: string;
  query: string;
  times: number;
  inferred: boolean;
  /** Whether the picture shows it. A rewrite of weights or asserts alone has no box. */
  visible: boolean;
}

/** Each kind of rewrite. Those that the picture shows come first, and then the commonest. */
export function rewritesOf({ change, baseline, shown }: Changes, { graph }: Flow): Rewrite[] {
  const kinds = new Map<string, Rewrite>();
  const visible = new Set(shown.map(({ link }) => link));
  for (const link of change.links) {
    if (!isChange(link)) continue;
    const text = describe(link, baseline, graph);
    const query = `${link.after.length ? "" : "is:removed "}rewrite:${JSON.stringify(text)}`;
    const row = kinds.get(text) ?? { text, query, times: 0, inferred: false, visible: false };
    kinds.set(text, row);
    row.times++;
    row.inferred ||= link.evidence === "structure";
    row.visible ||= visible.has(link);
  }
  return [...kinds.values()].sort((a, b) => +b.visible - +a.visible || b.times - a.times);
}

/** A rewrite's text with an arrow, and with at most ten ops on each side. */
export function briefly(text: string): string {
  const sides = text.split(" -> ").map((side) => side.replace(/^((?:[^,]*,){10}).*/, "$1 …"));
  return sides.join(" → ");
}
