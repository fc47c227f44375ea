/**
 * Finds the nodes for which every term of a query holds.
 *
 * `query.ts` reads the terms and `filters.ts` gives them their meaning. This file decodes what they
 * need, and puts the matches in order. `tests/queries.py` holds the results equal to Python's.
 */

import { DRAWN } from "../scene/hiding";
import type { Document } from "../schema/document";
import type { Graph } from "../schema/graph";
import { type Subject, testOf } from "./filters";
import { parse, QueryError, type Term, unquoted } from "./query";
import type { Staged } from "./staging";

export interface Found {
  query?: string;
  /** The graph that was on show. */
  origin?: Graph;
  /** The graph and stage that `nodes` are of. For removed nodes, that is the baseline. */
  graph?: Graph;
  stage?: number;
  nodes: number[];
  error?: string;
  /** Whether no op has the name that was asked for, so that a part of a name was matched. */
  near?: boolean;
}

/** Whether a result belongs to the stage on show. */
export function holdsFor({ origin, graph }: Found, shown?: Staged): boolean {
  return !!shown && (shown.graph === origin || shown.graph === graph);
}

/** The nodes of the stage on show to light up. A removed node is drawn beside one that remains. */
export function marked({ graph, nodes }: Found, shown: Staged): number[] {
  if (!nodes.length || graph === shown.graph) return nodes;
  const removed = new Set(nodes);
  return (
    shown.scene.changes?.shown.flatMap(({ link, host }) => (removed.has(link.before[0]) ? host : [])) ?? []
  );
}

/** Selecting a removed node goes to its stage. There, `last` stands, so that the user can go on to the next. */
export async function search(
  query: string,
  document: Document,
  staged: Staged,
  last?: Found,
): Promise<Found> {
  if (!query.trim()) return { nodes: [] };
  if (last?.query === query && last.graph === staged.graph && last.origin !== staged.graph) return last;
  const here = { query, origin: staged.graph, graph: staged.graph, stage: staged.stage };
  const name = query.trim();
  try {
    const terms = parse(query);
    const removed = terms.some(
      ({ negated, filter, pattern }) =>
        !negated && filter === "is" && unquoted(pattern).toLowerCase() === "removed",
    );
    const stage = (removed ? staged.baseline : undefined) ?? staged.stage;
    const subject = await subjectOf(terms, document, staged, stage);
    const { graph } = subject;
    const tests = terms.map((term) => testOf(term, subject));
    const passes = (node: number) => tests.every((test, i) => test(node) !== terms[i].negated);
    const { near } = subject;
    if (stage !== staged.stage) return { ...here, near, graph, stage, nodes: graph.all().filter(passes) };
    return { ...here, near, nodes: ranked(name, staged, passes) };
  } catch (error) {
    if (!(error instanceof QueryError)) throw error;
    // A node's name finds it, whatever characters it holds.
    const nodes = ranked(name, staged, () => false);
    return { ...here, nodes, error: nodes.length ? undefined : error.message };
  }
}

async function subjectOf(terms: Term[], document: Document, staged: Staged, stage: number): Promise<Subject> {
  const { changes } = staged.scene;
  const graph = await document.graph(stage);
  graph.entry = document.manifest.graphs[stage];
  const wanted = graph.entry.overlays.filter(({ name, combine }) =>
    terms.some(({ filter, subject, pattern }) =>
      filter === "is" || filter === "value" ? combine === "count" : name === (subject ?? unquoted(pattern)),
    ),
  );
  return {
    graph,
    overlays: await Promise.all(wanted.map((entry) => document.overlay(entry))),
    shown: stage === staged.stage ? staged.colouring.overlay : undefined,
    details: terms.some(({ filter }) => filter === "file") ? await document.details(stage) : undefined,
    since: changes && { change: changes.change, before: changes.baseline, after: staged.graph },
  };
}

/** A node of exactly this name comes first, and nodes that have no box come last. */
function ranked(name: string, { graph, flow }: Staged, passes: (node: number) => boolean): number[] {
  const ranks: number[][] = [[], [], [], []];
  for (let node = 0; node < graph.size; node++) {
    const isNamed = graph.holder[node] >= 0 && graph.name(node) === name;
    if (graph.id(node) === name) ranks[0].push(node);
    else if (isNamed || passes(node))
      ranks[flow.hiding.state[node] !== DRAWN ? 3 : isNamed ? 1 : 2].push(node);
  }
  return ranks.flatMap((nodes) => nodes.sort(flow.byPlace));
}
