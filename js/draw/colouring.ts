/** The one thing that fills show, and how a closed group sums it up. */

import type { Flow } from "../scene/flow";
import type { Child, Group } from "../scene/group";
import type { Scene } from "../scene/scene";
import { computeDtypes, type Overlay } from "../schema/document";
import { shortDtype } from "../schema/format";
import { type Graph, OUTPUTS, WIDTH } from "../schema/graph";
import type { Theme } from "./theme";

export interface Swatch {
  label: string;
  color(theme: Theme): string;
  /** For a category, how many nodes `query` finds, whether or not they have a box. */
  count: number;
  /** The search that finds its nodes. */
  query?: string;
}

export interface Tint {
  /** -1 for none. */
  swatch: number;
  /** Takes the place of the caption. */
  text?: string;
  /** Takes the place of `text` where that does not fit. */
  brief?: string;
  /** For a group: swatches, and the share of the strip that each takes. */
  strip?: [number, number][];
  /** For a group: a number by which layers can be told apart. */
  amount?: number;
}

export interface Colouring {
  name: string;
  swatches: Swatch[];
  /** Whether the swatches are steps of a scale. */
  numeric: boolean;
  overlay?: Overlay;
  tint(child: Child): Tint;
}

export const NO_TINT: Tint = { swatch: -1 };

/** Remembers each group's tint, since working one out visits all of its ops. */
export function remembering(ofOp: (op: number) => Tint, ofGroup: (group: Group) => Tint): Colouring["tint"] {
  const known = new WeakMap<Group, Tint>();
  return (child) => {
    if (typeof child === "number") return ofOp(child);
    const tint = known.get(child) ?? ofGroup(child);
    known.set(child, tint);
    return tint;
  };
}

const STATUSES = [
  ["delegated", "Delegated"],
  ["partial", "Partly delegated"],
  ["fallback", "Fallback"],
  ["unknown", "Unknown"],
] as const;
const KINDS = ["replaced", "added", "modified"] as const;
/** Each keeps its colour from one graph to the next. */
const FAMILIES = [
  [
    "matrix product",
    "activation",
    "normalisation",
    "attention",
    "reduction",
    "embedding",
    "convolution",
    "recurrent",
  ],
  ["synapse", "neuron", "pooling", "delay"],
];

export function capitalised(text: string): string {
  return text.charAt(0).toUpperCase() + text.slice(1);
}

export function builtInColouring(name: string, { flow, changes }: Scene): Colouring {
  const { graph } = flow;
  if (name === "delegation") {
    const swatches = STATUSES.map(([key, label]) => ({
      key,
      label,
      color: (t: Theme) => t[key],
      query: `is:${key}`,
    }));
    return categorical(name, flow, (node) => graph.mark(node).status, swatches);
  }
  if (name === "changes") {
    const swatches = KINDS.map((key) => ({
      key,
      label: capitalised(key),
      color: (t: Theme) => t[key],
      query: `is:${key}`,
    }));
    return categorical(name, flow, (node) => changes?.change.changed(node)?.kind, swatches);
  }
  if (name === "dtype") return byDtype(flow);
  if (name !== "kind") return { name: "none", swatches: [], numeric: false, tint: () => NO_TINT };
  // Ops that only move data are many and cheap, so they stay plain.
  const found = graph.tables.ops.flatMap(({ look }) =>
    look.family && look.family !== "layout" ? look.family : [],
  );
  const known = FAMILIES.find((list) => list.some((family) => found.includes(family))) ?? [];
  const swatches = palette([...new Set([...known, ...found])]).map((s) => ({
    ...s,
    label: capitalised(s.key),
    query: `kind:${JSON.stringify(s.key)}`,
  }));
  return categorical(name, flow, (node) => graph.look(node).family, swatches);
}

/** An op of a quantised graph counts by the type that it computes in, and any other by its output's. */
function byDtype(flow: Flow): Colouring {
  const { graph } = flow;
  const computed = computeDtypes.get(graph);
  const counts = dtypeCounts(graph);
  for (const node of computed?.keys() ?? [])
    for (const dtype of new Set(graph.outputs(node).map((value) => value.dtype)))
      if (dtype) counts.set(dtype, (counts.get(dtype) as number) - 1);
  const found = graph.tables.outputs.flatMap((values) => values.flatMap(({ dtype }) => dtype ?? []));
  const narrow = new Set(computed?.values());
  const swatches = palette([...new Set([...found, ...narrow])].sort()).flatMap(({ key, color }) => {
    const [label, quoted] = [shortDtype(key), JSON.stringify(key)];
    const query = `dtype:${quoted}${computed ? " -has:compute_dtype" : ""}`;
    const stored = { key, color, label, query, count: counts.get(key) ?? 0 };
    const ops = { key: `in ${key}`, color, label: `Computes in ${label}`, query: `compute_dtype=${quoted}` };
    return narrow.has(key) ? [ops, stored] : stored;
  });
  const dtype = (node: number) =>
    computed?.has(node) ? `in ${computed.get(node)}` : graph.outputs(node)[0]?.dtype;
  return categorical("dtype", flow, dtype, swatches);
}

/** How many nodes have an output of each dtype. */
export function dtypeCounts({ cells, size, tables }: Graph): Map<string, number> {
  const uses = new Int32Array(tables.outputs.length);
  for (let node = 0; node < size; node++) uses[cells[node * WIDTH + OUTPUTS]]++;
  const counts = new Map<string, number>();
  tables.outputs.forEach((values, index) => {
    for (const dtype of new Set(values.map((value) => value.dtype)))
      if (dtype && uses[index]) counts.set(dtype, (counts.get(dtype) ?? 0) + uses[index]);
  });
  return counts;
}

/** Without a `count`, the nodes of this category are counted. */
type Category = Omit<Swatch, "count"> & { key: string; count?: number };

export function palette(keys: string[]): Category[] {
  return keys.map((key, i) => ({ key, label: key, color: (t) => t.categories[i % t.categories.length] }));
}

export function categorical(
  name: string,
  flow: Flow,
  categoryOf: (node: number) => string | null | undefined,
  categories: Category[],
  written = false,
): Colouring {
  const indexes = new Map<unknown, number>(categories.map(({ key }, i) => [key, i]));
  const totals = new Int32Array(categories.length);
  const byOp = new Int32Array(flow.nodes.length);
  for (let node = 0; node < flow.graph.size; node++) {
    const index = indexes.get(categoryOf(node)) ?? -1;
    if (index >= 0) totals[index]++;
    if (flow.opOf[node] >= 0) byOp[flow.opOf[node]] = index;
  }
  const swatches = categories.map((category, i) => ({ count: totals[i], ...category }));
  const tints = swatches.map(({ label }, swatch) => ({ swatch, text: written ? label : undefined }));
  const ofGroup = ({ ops }: Group): Tint => {
    const counts = new Int32Array(swatches.length);
    for (let i = 0; i < ops.length; i++) if (byOp[ops[i]] >= 0) counts[byOp[ops[i]]]++;
    const strip = Array.from(counts, (n, swatch): [number, number] => [swatch, n / ops.length]).filter(
      ([, share]) => share,
    );
    return { swatch: -1, strip };
  };
  return { name, swatches, numeric: false, tint: remembering((op) => tints[byOp[op]] ?? NO_TINT, ofGroup) };
}
