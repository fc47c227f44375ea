/** The findings that a page lists: those that were saved, or those that a typed tolerance leaves. */

import type { Document } from "../schema/document";
import { quantity } from "../schema/format";
import { type Graph, problemsOf } from "../schema/graph";
import type { FindingEntry as Finding, Manifest, StageVerdict } from "../schema/wire";

export type { Finding };

/** The overlay of each node's distance from the reference, which a tolerance is held against. */
export const ERROR = "max_abs_error";

export const VERDICTS: Record<StageVerdict["state"], string> = {
  reference: "The reference",
  agrees: "Numbers agree",
  differs: "Numbers differ",
  failed: "Failed to run",
  skipped: "Not checked",
};

/**
 * Release 0.1 saved no findings, so its verdicts, warnings and the errors in the `shown` graph stand
 * for them.
 */
export function findingsOf({ findings, graphs, warnings }: Manifest, shown?: Graph): Finding[] {
  if (findings) return findings;
  const found: Finding[] = [];
  const graph = graphs.findIndex(({ ruling }) => /differs|failed|skipped/.test(ruling?.state ?? ""));
  const { ruling, name } = graphs[graph] ?? {};
  if (ruling) {
    const { state, node, text } = ruling;
    found.push({
      kind: state === "differs" ? "numbers" : "failure",
      severity: state === "skipped" ? "info" : "error",
      title: `${VERDICTS[state]} in ${name}${node ? `, at ${node}` : ""}.`,
      detail: text,
      graph,
      nodes: node ? [node] : [],
    });
  } else if (shown) {
    for (const node of shown.errors()) {
      const [{ title, text }] = problemsOf(shown.mark(node));
      found.push({
        kind: "failure",
        severity: "error",
        title: `${title}: ${shown.name(node)}.`,
        detail: text,
        graph: graphs.findIndex((each) => each.name === shown.entry.name),
        nodes: [shown.id(node)],
      });
    }
  }
  return found.concat(warnings.map((title) => ({ kind: "unchecked", severity: "info", title })));
}

export function isOfKernel({ kind, graph }: Finding, { graphs }: Manifest): boolean {
  return kind === "time" && !!graphs[graph ?? -1]?.overlays.some(({ name }) => name === "kernel");
}

/** The finding that a page opens on. `fxviz/views/options.py` chooses the stage by the same rule. */
export function leadOf(manifest: Manifest): Finding | undefined {
  const findings = findingsOf(manifest);
  return findings[0]?.severity === "error"
    ? findings[0]
    : findings.find((finding) => isOfKernel(finding, manifest));
}

/** How far a stage's results are from the reference's. It is unknown unless they were compared. */
export async function errorOf(document: Document, stage: number): Promise<number | undefined> {
  const { ruling, overlays } = document.manifest.graphs[stage];
  if (ruling?.state !== "agrees" && ruling?.state !== "differs") return undefined;
  if (ruling.error != null) return ruling.error;
  // Without a figure for the results, the worst node's stands in.
  const entry = overlays.find(({ name }) => name === ERROR);
  if (document.manifest.findings || !entry || !document.holds(stage)) return undefined;
  const values = [...(await document.overlay(entry)).values.values()] as number[];
  return values.reduce((a, b) => Math.max(a, b), 0);
}

/** The error above which a stage's nodes are coloured as wrong. None is, where the stage agrees. */
export async function limitOf(document: Document, stage: number, tolerance?: number) {
  const error = tolerance === undefined ? undefined : await errorOf(document, stage);
  const agrees =
    error === undefined
      ? document.manifest.graphs[stage].ruling?.state === "agrees"
      : error <= (tolerance as number);
  return agrees ? Number.POSITIVE_INFINITY : tolerance;
}

/** Judges the stages anew. A saved finding stays if its stage's error is unknown, or is still too large. */
export async function judged(document: Document, saved: Finding[], tolerance: number): Promise<Finding[]> {
  const { graphs } = document.manifest;
  const errors = await Promise.all(graphs.map((_, stage) => errorOf(document, stage)));
  const isWithin = (stage?: number | null) => (errors[stage ?? -1] ?? Number.NaN) <= tolerance;
  const kept = saved.filter(({ kind, graph }) => kind !== "numbers" || !isWithin(graph));
  const graph = errors.findIndex((error, stage) =>
    error === undefined ? graphs[stage].ruling?.state === "differs" : !isWithin(stage),
  );
  const isSaid = (finding: Finding) => finding.severity === "error" && (finding.graph ?? graph) <= graph;
  if (graph < 0 || kept.some(isSaid)) return kept;
  const entry = graphs[graph].overlays.find(({ name }) => name === ERROR);
  const values = entry && document.holds(graph) ? [...(await document.overlay(entry)).values] : [];
  const [node] = values.find(([, value]) => !((value as number) <= tolerance)) ?? [];
  const nodes = node === undefined ? [] : [(await document.graph(graph)).id(node)];
  const error = errors[graph];
  const by = error === undefined ? "" : `: it is off by ${quantity(error)}, which is more than ${tolerance}`;
  const title = `Numbers differ in ${graphs[graph].name}${by}.`;
  const detail = nodes.length
    ? `The first node above the tolerance is ${nodes[0]}.`
    : graphs[graph].ruling?.text;
  return [{ kind: "numbers", severity: "error", title, detail, graph, nodes }, ...kept];
}
