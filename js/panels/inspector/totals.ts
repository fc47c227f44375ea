/** The counts on the Summary tab. */

import type { Changes } from "../../scene/changes";
import type { Flow } from "../../scene/flow";
import { DRAWN, QUANTIZER } from "../../scene/hiding";
import type { Link } from "../../schema/change";
import { elements } from "../../schema/format";
import type { Value } from "../../schema/wire";
import { isUnused } from "../../state/search";

export class Tally extends Map<string, number> {
  add(key: string, amount = 1): void {
    this.set(key, (this.get(key) ?? 0) + amount);
  }

  sorted(): [string, number][] {
    return [...this].sort((a, b) => b[1] - a[1]);
  }
}

export function bytesOf(value: Value): number {
  return ((elements(value) ?? 0) * Math.max(Number(/\d+/.exec(value.dtype ?? "")?.[0] ?? 8), 8)) / 8;
}

export function totalsOf({ graph, hiding }: Flow) {
  const [ops, dtypes, weights, weightBytes] = [new Tally(), new Tally(), new Tally(), new Tally()];
  const counted = new Set<string>();
  let largest = { node: -1, bytes: 0 };
  // A weight is counted once, though a module is called twice or two partitions each hold it.
  const weigh = (role: string, name: string, value: Value | undefined) => {
    if (!value?.shape || counted.has(name)) return;
    counted.add(name);
    weights.add(role, elements(value) ?? 0);
    weightBytes.add(role, bytesOf(value));
  };
  for (let node = 0; node < graph.size; node++) {
    const { look, role } = graph.op(node);
    const [value] = graph.outputs(node);
    if (look.form === "weight")
      weigh(
        isUnused(graph, node) ? "unused" : (role ?? "constant"),
        `${graph.module(node)}.${look.label}`,
        value,
      );
    for (const [name, held] of look.weights ?? [])
      weigh("held", `${graph.module(node) || graph.id(node)}.${name}`, held);
    if (
      (hiding.state[node] !== DRAWN && hiding.state[node] !== QUANTIZER) ||
      look.form === "input" ||
      look.form === "output"
    )
      continue;
    ops.add(look.label);
    if (value?.dtype) dtypes.add(value.dtype);
    if (value?.dtype && !look.view && bytesOf(value) > largest.bytes)
      largest = { node, bytes: bytesOf(value) };
  }
  return { ops: ops.sorted(), dtypes: dtypes.sorted(), weights, weightBytes, largest };
}

export interface Rewrite {
  text: string;
  link: Link;
  hosts: number[];
}

/** Such as "pow, mean, add, rsqrt, mul → rms_norm", with each place where it happened. */
export function rewritesOf(changes: Changes, { graph, hiding }: Flow): Rewrite[] {
  const kinds = new Map<string, Rewrite>();
  const listed = (labels: string[]) => labels.slice(0, 10).join(", ") + (labels.length > 10 ? ", …" : "");
  for (const { link, host } of changes.shown) {
    const gone = changes.replaced(link);
    const drawn = link.after.filter((node) => [DRAWN, QUANTIZER].includes(hiding.state[node]));
    let before = listed(gone.map((node) => changes.baseline.look(node).label));
    let after = listed(drawn.map((node) => graph.look(node).label));
    // Two overloads of an op have one label.
    if (link.kind === "replaced" && before === after) {
      before = listed(gone.map((node) => changes.baseline.op(node).target));
      after = listed(drawn.map((node) => graph.op(node).target));
    }
    const text =
      link.kind === "replaced" || (before && after && before !== after)
        ? `${before} → ${after}`
        : `${link.kind} ${after || before}`;
    if (!kinds.has(text)) kinds.set(text, { text, link, hosts: [] });
    kinds.get(text)?.hosts.push(host);
  }
  return [...kinds.values()].sort((a, b) => b.hosts.length - a.hosts.length);
}
