/** The counts on the Summary tab. Each is the number of nodes that its row's query finds. */

import { dtypeCounts } from "../../draw/colouring";
import type { Changes } from "../../scene/changes";
import type { Flow } from "../../scene/flow";
import { DRAWN, QUANTIZER } from "../../scene/hiding";
import { describe, isChange } from "../../schema/change";
import { elements } from "../../schema/format";
import type { Graph } from "../../schema/graph";
import type { Value } from "../../schema/wire";
import { isCall, isUnused } from "../../state/filters";

export class Tally extends Map<string, number> {
  add(key: string, amount = 1): void {
    this.set(key, (this.get(key) ?? 0) + amount);
  }

  sorted(): [string, number][] {
    return [...this].sort((a, b) => b[1] - a[1]);
  }
}

/** The dtypes whose shapes count values that share a byte. `torch.int4` spends a byte on each. */
const PER_BYTE: Record<string, number> = { quint4x2: 2, quint2x4: 4, qcint4: 2, qbint4: 2 };

/** What a tensor takes, as `size_in_bytes` has it in Python, unless that is unknown. */
export function bytesOf(value: Value): number | undefined {
  const { stored_bytes, stored_dtype, dtype, shape } = value;
  if (stored_bytes != null || stored_dtype) return stored_bytes ?? undefined;
  const all = elements(value);
  if (all === undefined || !dtype || dtype.startsWith("dtype ")) return undefined;
  const row = Number(shape?.at(-1)) || 1;
  if (Object.hasOwn(PER_BYTE, dtype)) return (all / row) * Math.ceil(row / PER_BYTE[dtype]);
  return (all * Math.max(Number(/\d+/.exec(dtype)?.[0] ?? 8), 8)) / 8;
}

/** The title and the query of each row of weights. */
export const WEIGHTS = {
  parameter: ["Parameters", "is:parameter -is:unused"],
  buffer: ["Buffers", "is:buffer"],
  constant: ["Constants", "is:constant"],
  held: ["Held by ops", "is:weighted"],
  unused: ["Tied or unused", "is:unused"],
  other: ["Other weights", "is:weight -is:parameter -is:buffer -is:constant"],
};
type WeightRow = keyof typeof WEIGHTS;

function weightRow(graph: Graph, node: number): WeightRow | undefined {
  const { look, role } = graph.op(node);
  if (role === "parameter" || role === "buffer" || role === "constant")
    return isUnused(graph, node) ? "unused" : role;
  return look.form === "weight" ? "other" : undefined;
}

export function totalsOf({ graph, hiding, byPlace }: Flow) {
  const calls = new Tally();
  const drawn = new Set<string>();
  const weights = new Map<WeightRow, { nodes: number; elements: number; bytes: number; unknown: number }>();
  const counted = new Set<string>();
  let largest = { node: -1, bytes: 0 };
  const weigh = (row: WeightRow, path: string, values: [string, Value | undefined][]) => {
    const sum = weights.get(row) ?? { nodes: 0, elements: 0, bytes: 0, unknown: 0 };
    weights.set(row, sum);
    sum.nodes++;
    for (const [name, value] of values) {
      // A weight is weighed once, though a module is called twice or two partitions each hold it.
      if (!value?.shape || counted.has(`${path}.${name}`)) continue;
      counted.add(`${path}.${name}`);
      sum.elements += elements(value) ?? 0;
      const bytes = bytesOf(value);
      if (bytes === undefined) sum.unknown++;
      else sum.bytes += bytes;
    }
  };
  for (const node of graph.all().sort(byPlace)) {
    const look = graph.look(node);
    const [value] = graph.outputs(node);
    const row = weightRow(graph, node);
    // A weight with no name is labelled with its role, and is no copy of another.
    if (row) weigh(row, look.label === row ? graph.id(node) : graph.module(node), [[look.label, value]]);
    if (look.weights) weigh("held", graph.module(node) || graph.id(node), look.weights);
    if (!isCall(graph, node)) continue;
    calls.add(look.label);
    if ((hiding.state[node] !== DRAWN && hiding.state[node] !== QUANTIZER) || look.form === "output")
      continue;
    drawn.add(look.label);
    const bytes = value?.dtype && !look.view ? (bytesOf(value) ?? 0) : 0;
    if (bytes > largest.bytes) largest = { node, bytes };
  }
  return {
    // Operators that are always hidden, such as asserts, get no row.
    ops: calls.sorted().filter(([label]) => drawn.has(label)),
    dtypes: [...dtypeCounts(graph)].sort((a, b) => b[1] - a[1]),
    weights: [...weights].filter(([, sum]) => sum.elements),
    largest,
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
