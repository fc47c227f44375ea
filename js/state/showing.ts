/**
 * Turns a view into a picture for each pane: the main one first, then the left one of a split.
 *
 * Both have the same groups open, and show the counterparts of one selection and one focus.
 * Nothing here needs a browser, so Python's SVGs are made by the same code as the screen.
 */

import { OpSet } from "../draw/sight";
import type { Flow } from "../scene/flow";
import { type Folds, revealed } from "../scene/folds";
import type { Group } from "../scene/group";
import { openingView } from "../scene/opening";
import type { Frame } from "../scene/picture";
import type { Building } from "../scene/scene";
import { isChange } from "../schema/change";
import type { Document } from "../schema/document";
import type { Graph } from "../schema/graph";
import { findingsOf } from "./findings";
import type { Shown } from "./pane";
import { partnersOf } from "./partners";
import { type Found, marked } from "./search";
import { leftOf, type Staged, stageOf } from "./staging";
import type { View } from "./view";

/** How many of the nodes that feed an added op are looked for in the other pane. */
const MOST_NEAR = 16;

export interface Request {
  /** Left out, the groups stay as they last were, or the viewer chooses. */
  folds?: Folds;
  /** Opens the groups round the selection. */
  reveal?: boolean;
  /** Chooses what to open anew, even for the scene that was last shown. */
  fit?: boolean;
  /** What each pane showed last. What still fits is used again. */
  last: (Shown | undefined)[];
  /** Searches the main pane. */
  find(staged: Staged): Promise<Found>;
  /** The width and height that a first view is to fill. */
  room(): Promise<[number, number]>;
  /** Gives nothing if the picture is no longer wanted. */
  run<T>(building: Building<T>): Promise<T | undefined>;
}

export function nodesOf(graph: Graph, ids: string[] = []): number[] {
  return ids.flatMap((id) => graph.find(id) ?? []);
}

/** The ops that stand for some nodes in a scene. */
export function opsFor({ scene: { flow } }: Staged, nodes: number[]): number[] {
  return nodes.map((node) => flow.opOf[flow.hiding.host(node)]).filter((op) => op >= 0);
}

/** The matches of a search that would otherwise be in a label. */
export function foundViews(staged: Staged, found: Found): number[] {
  const { folding } = staged.scene.tree;
  return folding ? opsFor(staged, marked(found, staged)).filter((op) => folding.folds(op)) : [];
}

/** The ops that a stage's findings name. A fallback is in no label anyway, and there may be thousands. */
function blamed({ manifest }: Document, staged: Staged): number[] {
  const ids = findingsOf(manifest).flatMap(({ graph, kind, nodes = [] }) =>
    graph === staged.stage && kind !== "fallback" ? nodes : [],
  );
  return opsFor(staged, nodesOf(staged.graph, ids));
}

/** The ops of a split's left pane that are about to be changed or removed. */
function doomed({ baseline, scene }: Staged, left: Staged): number[] {
  const links = baseline === left.stage ? scene.changes?.change.links : undefined;
  const real = (links ?? []).filter((link) => isChange(link) && !scene.tree.folding?.isViewToViews(link));
  return real.flatMap(({ before }) => before.map((node) => left.scene.flow.opOf[node]));
}

/** Names a value by the ids of its nodes, which a link can hold. */
export function edgeKey(flow: Flow, value: number): string {
  const { node, output, via } = flow.carried(value);
  return (
    flow.graph.id(node) +
    (output === 0 ? "" : `[${output ?? ""}]`) +
    (via < 0 ? "" : `>${flow.graph.id(via)}`)
  );
}

function valuesOf({ scene: { flow } }: Staged, keys: string[] = []): Set<number> | undefined {
  const values = keys.length ? flow.value.filter((value) => keys.includes(edgeKey(flow, value))) : [];
  return values.length ? new Set(values) : undefined;
}

/** `revealed` says whether groups were opened for the selection's sake. */
export async function picturesOf(
  document: Document,
  view: View,
  { folds: given, reveal, fit, last, find, room, run }: Request,
): Promise<{ panes: Shown[]; found: Found; revealed: boolean } | undefined> {
  const select = (staged: Staged, nodes: number[], partners: number[], picked: number[] = []) => {
    // The keys go on from the last op of the set.
    const ordered = [...partners, ...nodes.filter((node) => !picked.includes(node)), ...picked];
    return { ...staged, nodes, selected: new OpSet(new Set(opsFor(staged, ordered))) };
  };
  const main = await stageOf(document, view.stage, view, last[0]);
  const nodes = nodesOf(main.graph, view.selected);
  const sides = [select(main, nodes, await partnersOf(document, nodes, main.stage, main.stage))];
  /** The groups of the left pane that are round the place where a selected op was added. */
  let beside: Group[][] = [];
  if (view.split !== undefined) {
    const left = await leftOf(document, main, view.split, view, last[1]);
    const picked = nodesOf(left.graph, view.left);
    const followed = await document.follow(sides[0].nodes, main.stage, left.stage);
    const partners = await partnersOf(document, nodes, main.stage, left.stage);
    sides.push(select(left, [...new Set([...followed, ...picked])], partners, picked));
    if (nodes.length && !sides[1].nodes.length) {
      const { graph } = main;
      const near = new Set(nodes.slice(-1));
      for (const node of near) {
        if (near.size > MOST_NEAR) break;
        for (const use of graph.uses(node)) if (graph.used(node, use) >= 0) near.add(graph.used(node, use));
      }
      const [op] = opsFor(left, await document.follow([...near], main.stage, left.stage));
      if (op !== undefined && reveal) beside = [left.scene.tree.around(op)];
    }
  }

  const size = await room();
  const first: { folds: Folds; picture?: Frame; unfolded?: number[] } | undefined = given
    ? { folds: given }
    : last[0]?.scene === main.scene && !fit
      ? last[0]
      : await run(openingView(main.scene, ...size));
  if (!first) return undefined;
  const paths = (reveal ? sides : []).flatMap(({ scene, selected }) =>
    [...selected.ops].slice(-50).map((op) => scene.tree.around(op)),
  );
  const folds = revealed(first.folds, [...beside, ...paths]);
  const panes: Shown[] = [];
  const found = await find(main);
  for (const [i, side] of sides.entries()) {
    const unfolded = !i || side.graph === found.graph ? foundViews(side, found) : [];
    if (i) for (const op of doomed(main, side)) unfolded.push(op);
    const wanted = { ...folds, found: new Set([...unfolded, ...blamed(document, side)]) };
    const known = [last[i], wanted.found.size ? undefined : { ...first, scene: main.scene }].find(
      (other) =>
        other?.picture &&
        other.scene === side.scene &&
        other.folds === folds &&
        String(other.unfolded ?? []) === String(unfolded),
    );
    const picture = known?.picture ?? (await run(side.scene.build(wanted)));
    if (!picture) return undefined;
    panes.push({ ...side, folds, picture, unfolded, edge: valuesOf(side, i ? view.leftEdge : view.edge) });
  }
  return { panes, found, revealed: folds !== first.folds };
}
