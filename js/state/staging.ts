/** Prepares one stage for drawing, reusing whatever the last preparation still fits. */

import { builtInColouring, type Colouring } from "../draw/colouring";
import { overlayColouring } from "../draw/overlays";
import { Changes } from "../scene/changes";
import { Flow } from "../scene/flow";
import { Hiding } from "../scene/hiding";
import { Scene } from "../scene/scene";
import type { Document } from "../schema/document";
import type { Graph } from "../schema/graph";
import { breathe } from "./runner";
import type { Focus, View } from "./view";

export interface Staged {
  stage: number;
  graph: Graph;
  baseline?: number;
  focus?: Focus;
  /** The whole graph's flow, even where the scene has only what is in focus. */
  flow: Flow;
  scene: Scene;
  colouring: Colouring;
}

const LARGE = 20000;

/** The stage before. A lowered stage counts from the first, so that the user's passes show too. */
export function baselineOf(document: Document, stage: number, view: View): number | undefined {
  const earlier = document.ancestors(stage);
  const chosen = [view.split, view.baseline].find((other) => other !== undefined && earlier.includes(other));
  return chosen ?? (document.manifest.graphs[stage].partitions ? earlier.at(-1) : earlier[0]);
}

export function colouringsOf({ graph, scene }: Pick<Staged, "graph" | "scene">): string[] {
  const lowered = graph.tables.marks.some((mark) => mark.status);
  const changed = scene.changes?.shown.length ? ["changes"] : [];
  // A graph that is one part of the graph before it, as a backward graph is, has hardly changed.
  const isPart = scene.changes?.change.links.some(({ kind }) => kind === "elsewhere");
  const first = [...(lowered ? ["delegation"] : []), ...(isPart ? [] : changed)];
  // In an earlier stage, what became of each op matters less than what the pass just did.
  if (!graph.entry.partitions) first.reverse();
  const overlays = graph.entry.overlays.map(({ name }) => name);
  return [
    ...new Set([
      ...overlays.filter((name) => name === "kernel"),
      ...first,
      "kind",
      ...changed,
      "dtype",
      ...overlays,
      "none",
    ]),
  ];
}

export async function stageOf(document: Document, stage: number, view: View, last?: Staged): Promise<Staged> {
  const baseline = baselineOf(document, stage, view);
  const [graph, before, change] = await Promise.all([
    document.graph(stage),
    baseline === undefined ? undefined : document.graph(baseline),
    baseline === undefined ? undefined : document.change(baseline, stage),
  ]);
  const same = last?.graph === graph ? last : undefined;
  if (!same && graph.size > LARGE) await breathe();
  const flow = same?.flow ?? new Flow(new Hiding(graph));
  let scene = same?.scene;
  if (
    !scene ||
    same?.baseline !== baseline ||
    same?.focus !== view.focus ||
    scene.tree.grouping !== view.group
  ) {
    if (graph.size > LARGE) await breathe();
    const changes = before && change && new Changes(before, change, flow.hiding);
    scene = new Scene(view.focus ? focused(flow, view.focus, changes) : flow, view.group, changes);
  }
  graph.entry = document.manifest.graphs[stage];
  const names = colouringsOf({ graph, scene });
  const name = names.find((other) => other === view.color) ?? names[0];
  const entry = graph.entry.overlays.find((overlay) => overlay.name === name);
  const overlay = entry && (await document.overlay(entry));
  let colouring = same?.scene === scene ? same.colouring : undefined;
  if (colouring?.name !== name || colouring.overlay !== overlay) {
    colouring = overlay ? overlayColouring(overlay, scene.flow) : builtInColouring(name, scene);
  }
  return { stage, graph, baseline, focus: view.focus, flow, scene, colouring };
}

function focused(flow: Flow, { ids, steps }: Focus, changes?: Changes): Flow {
  const nodes =
    ids === "changes"
      ? (changes?.shown.flatMap(({ link, host }) => [host, ...link.after]) ?? [])
      : ids.flatMap((id) => flow.graph.find(id) ?? []).map((node) => flow.hiding.host(node));
  const seeds = nodes.map((node) => flow.opOf[node]).filter((op) => op >= 0);
  if (!seeds.length) return flow;
  return new Flow(
    flow.hiding,
    new Set([...flow.reach(seeds, true, true, steps)].map((op) => flow.nodes[op])),
  );
}
