/** Prepares one stage for drawing, reusing whatever the last preparation still fits. */

import { builtInColouring, type Colouring, capitalised, categorical } from "../draw/colouring";
import { overlayColouring } from "../draw/overlays";
import type { Theme } from "../draw/theme";
import { Changes } from "../scene/changes";
import { Flow } from "../scene/flow";
import { Hiding } from "../scene/hiding";
import { Scene } from "../scene/scene";
import { CHANGED } from "../schema/change";
import type { Document } from "../schema/document";
import type { Graph } from "../schema/graph";
import { ERROR, limitOf } from "./findings";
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
  /** The error above which a node has a warm colour. */
  limit?: number;
}

const LARGE = 20000;

/**
 * The stage that the user chose, or the left one of a split, or else the stage before. A lowered
 * stage counts from the first, so that the user's passes show too, unless it is one pass's own.
 */
export function baselineOf(document: Document, stage: number, view: View): number | undefined {
  const earlier = document.ancestors(stage);
  const chosen = [view.baseline, view.split].find(
    (other) => other !== undefined && (earlier.includes(other) || document.difference(other, stage)),
  );
  const { partitions, made_by } = document.manifest.graphs[stage];
  return chosen ?? (partitions && !made_by ? earlier.at(-1) : earlier[0]);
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
    JSON.stringify(same?.focus) !== JSON.stringify(view.focus) ||
    scene.tree.grouping !== view.group ||
    scene.tree.everyOp !== !!view.ops
  ) {
    if (graph.size > LARGE) await breathe();
    const changes = before && change && new Changes(before, change, flow);
    scene = new Scene(
      view.focus ? focused(flow, view.focus, changes) : flow,
      view.group,
      changes,
      !!view.ops,
    );
  }
  graph.entry = document.manifest.graphs[stage];
  const names = colouringsOf({ graph, scene });
  const name = names.find((other) => other === view.color) ?? names[0];
  const entry = graph.entry.overlays.find((overlay) => overlay.name === name);
  const overlay = entry && (await document.overlay(entry));
  const limit = name === ERROR ? await limitOf(document, stage, view.tolerance) : undefined;
  let colouring = same?.scene === scene && same.limit === limit ? same.colouring : undefined;
  if (colouring?.name !== name || colouring.overlay !== overlay) {
    colouring = overlay ? overlayColouring(overlay, scene.flow, limit) : builtInColouring(name, scene);
  }
  return { stage, graph, baseline, focus: view.focus, flow, scene, colouring, limit };
}

/** The left pane of a split: the counterparts of the main pane's focus, in the colours of its legend. */
export async function leftOf(
  document: Document,
  main: Staged,
  stage: number,
  view: View,
  last?: Staged,
): Promise<Staged> {
  const { changes } = main.scene;
  const graph = await document.graph(stage);
  const direct = stage === main.baseline ? changes : undefined;
  let { focus } = view;
  if (focus) {
    const nodes = await document.follow(seedsOf(main.graph, focus, changes), main.stage, stage);
    const gone = focus.ids === "changes" ? direct?.shown.flatMap(({ link }) => link.before) : undefined;
    focus = { ...focus, ids: nodes.concat(gone ?? []).map((node) => graph.id(node)) };
  }
  const { name } = main.colouring;
  const left = await stageOf(document, stage, { ...view, focus, color: name }, last);
  if (name === "changes" && direct) {
    // The baseline is coloured by what is about to happen to each node.
    const kinds = CHANGED.map((key) => ({ key, label: capitalised(key), color: (t: Theme) => t[key] }));
    left.colouring = categorical("fate", left.scene.flow, (node) => direct.change.from(node).kind, kinds);
  } else if (left.colouring.name !== name) left.colouring = builtInColouring("none", left.scene);
  return left;
}

function seedsOf(graph: Graph, { ids }: Focus, changes?: Changes): number[] {
  return ids === "changes"
    ? (changes?.shown.flatMap(({ link, host }) => [host, ...link.after]) ?? [])
    : ids.flatMap((id) => graph.find(id) ?? []);
}

function focused(flow: Flow, focus: Focus, changes?: Changes): Flow {
  const { steps, ids } = focus;
  const named = seedsOf(flow.graph, focus, changes);
  const nodes = ids === "changes" ? named : named.map((node) => flow.hiding.host(node));
  const seeds = nodes.map((node) => flow.opOf[node]).filter((op) => op >= 0);
  if (!seeds.length) return flow;
  return new Flow(
    flow.hiding,
    new Set([...flow.reach(seeds, true, true, steps)].map((op) => flow.nodes[op])),
  );
}
