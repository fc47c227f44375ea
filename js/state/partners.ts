/** A forward op and the backward ops that differentiate it share a value of one overlay. */

import type { Document } from "../schema/document";

const OVERLAY = "forward_op";

async function valuesOf(document: Document, stage: number): Promise<Map<number, number | string>> {
  const entry = document.manifest.graphs[stage].overlays.find(({ name }) => name === OVERLAY);
  return entry ? (await document.overlay(entry)).values : new Map();
}

/** The nodes of the stage `to` that go with some nodes of `from`, which may be the same stage. */
export async function partnersOf(
  document: Document,
  nodes: number[],
  from: number,
  to: number,
): Promise<number[]> {
  // The ids in the overlay mean nothing to another compile.
  const above = document.ancestors(to);
  const related = [from, ...document.ancestors(from)].some((stage) => stage === to || above.includes(stage));
  if (!nodes.length || !related) return [];
  const [own, theirs] = await Promise.all([valuesOf(document, from), valuesOf(document, to)]);
  const wanted = new Set(nodes.map((node) => own.get(node)));
  return [...theirs].flatMap(([node, value]) => (wanted.has(value) ? node : []));
}
