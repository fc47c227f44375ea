/** What is lit up in a pane. The canvas and the saved pictures both ask here. */

import type { Highlighted } from "../draw/sheet";
import { OpSet } from "../draw/sight";
import type { Document } from "../schema/document";
import type { Shown } from "./pane";
import { type Found, marked, search } from "./search";
import { opsFor } from "./showing";
import { type Staged, stageOf } from "./staging";
import type { Cone, Saved } from "./view";

/** The matches of a search in the main pane, or in any pane that shows the graph they are of. */
export function matchesIn(shown: Shown | undefined, found: Found, isMain: boolean): OpSet | undefined {
  const ops = shown && (isMain || shown.graph === found.graph) ? opsFor(shown, marked(found, shown)) : [];
  return ops.length ? new OpSet(new Set(ops)) : undefined;
}

export function coneIn(shown: Shown | undefined, cone: Cone | undefined): OpSet | undefined {
  if (!shown?.selected.ops.size || !cone) return undefined;
  const { scene, selected } = shown;
  return new OpSet(scene.flow.reach([...selected.ops], cone === "ancestors", cone === "descendants"));
}

export function highlighted(panes: Shown[], found: Found, cone: Cone | undefined): Highlighted[] {
  return panes.map((shown, i) => ({
    ...shown,
    matches: matchesIn(shown, found, !i),
    lit: coneIn(shown, cone),
  }));
}

/** Runs a saved search again. A list of removed nodes is made in the stage that lost them. */
export async function searchAgain(document: Document, saved: Saved, shown: Staged): Promise<Found> {
  const { query = "", searched, view } = saved;
  const origin =
    searched !== undefined && document.holds(searched) && (await stageOf(document, searched, view));
  return search(query, document, shown, origin ? await search(query, document, origin) : undefined);
}
