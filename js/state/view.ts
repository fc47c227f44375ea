/** The user's choices, and the text that holds them in a URL fragment or a widget's trait. */

import { type Folds, foldsAt } from "../scene/folds";
import type { Grouping } from "../scene/places";
import type { Manifest } from "../schema/wire";
import { LARGEST, type Window } from "./camera";
import { Fields } from "./fields";
import { type Finding, isOfKernel, leadOf } from "./findings";

/** Shows only the nodes near some others, or near the changes. */
export interface Focus {
  ids: string[] | "changes";
  steps: number;
}

export interface View {
  stage: number;
  /** The stage beside it, in a split view. */
  split?: number;
  /** Changes are counted from this stage. Left out, the viewer chooses. */
  baseline?: number;
  group: Grouping;
  /** Gives every op a box, even a view or a part of what one op became. */
  ops?: "all";
  color?: string;
  focus?: Focus;
  /** Ids of nodes of `stage`. */
  selected: string[];
  /** Ids of nodes of `split`, where the selection was made there. They may have no counterpart. */
  left?: string[];
  /** The values of the edge that is selected in the place of any node, as `edgeKey` names them. */
  edge?: string[];
  /** The same, for an edge of the left pane. */
  leftEdge?: string[];
  /** Whether the selection is that of the finding which the viewer opened on, and not the user's. */
  leads?: boolean;
  /** The absolute tolerance that the user typed, in the place of the run's own. */
  tolerance?: number;
}

/** `fxviz/views/options.py` writes these. */
export interface Options {
  stage?: string;
  group?: Grouping;
  depth?: number | "all";
  ops?: "all";
  color?: string;
  baseline?: string;
  height?: number;
  selected?: string[];
  fragment?: string;
}

export const TABS = ["Node", "Summary", "Code", "Source"] as const;
export type Tab = (typeof TABS)[number];
const CONES = ["ancestors", "descendants"] as const;
export type Cone = (typeof CONES)[number];
const GROUPINGS: Grouping[] = ["module", "partition", "kernel", "none"];

/** All that is needed to put the same picture on the screen again. */
export interface Saved {
  view: View;
  /** With none, the viewer chooses what to open. */
  folds?: Folds;
  /** One for each pane. With none, the viewer opens the groups round the selection and goes there. */
  windows?: Window[];
  query?: string;
  /** The stage that the search was made in, while the user visits the nodes that it removed. */
  searched?: number;
  cone?: Cone;
  cursor?: string;
  tab?: Tab;
  /** The inspector's width in pixels. */
  inspector?: number;
  /** What to show if this names a node that the graph lacks. That is known once the graph is decoded. */
  fallback?: Saved;
  /** Why this is not the view that was asked for. */
  notice?: string;
}

export function tabFor({ selected, left, edge, leftEdge }: View): Tab {
  return selected.length || left?.length || edge?.length || leftEdge?.length ? "Node" : "Summary";
}

/** The default view, in the place of one that names something which is missing. */
export function insteadOf(lack: string, defaults: Saved): Saved {
  return { ...defaults, notice: `${lack}, so this is the default view.` };
}

/** How the picture must be grouped and coloured for a finding to show. */
export function lookFor(finding: Finding, manifest: Manifest): Partial<View> {
  if (!isOfKernel(finding, manifest)) return {};
  // Where some kernels have only a bound, the later overlay has them all.
  const { overlays } = manifest.graphs[finding.graph as number];
  return { group: "kernel", color: overlays.findLast(({ name }) => /^time_.*ms$/.test(name))?.name };
}

export function fromOptions(options: Options, manifest: Manifest): Saved {
  const { stage, group, depth, ops, color, baseline, selected = [], fragment } = options;
  const given = new Fields(fragment);
  // Python may have moved on since the fragment was written.
  const stepped = stage !== undefined && stage !== given.get("stage");
  if (stepped || String(selected) !== String(given.getAll("select")))
    for (const key of ["camera", "cursor", "focus", "only", "left", "edge", "left_edge"]) given.delete(key);
  const chosen = { group, ops, color, baseline, [depth === "all" ? "expand" : "depth"]: depth };
  for (const [key, value] of fragment ? [] : Object.entries(chosen)) {
    if (value !== undefined) given.set(key, String(value));
  }
  if (stage !== undefined) given.set("stage", stage);
  given.delete("select");
  for (const id of selected) given.append("select", id);
  const view: View = { stage: manifest.graphs.length - 1, group: "module", selected: [] };
  const lead = fragment || selected.length || typeof depth === "number" ? undefined : leadOf(manifest);
  const at = lead?.graph ?? -1;
  if (!lead || at < 0 || (stage ?? manifest.graphs[at].name) !== manifest.graphs[at].name)
    return fromFragment(given.toString(), manifest, { view });
  const saved = fromFragment(given.toString(), manifest, { view: { ...view, ...lookFor(lead, manifest) } });
  Object.assign(saved.view, { stage: at, selected: lead.nodes?.slice(0, 1) ?? [], leads: true });
  return saved;
}

/** What a fragment leaves out is as in `defaults`. A value that makes no sense is ignored. */
export function fromFragment(fragment: string, manifest: Manifest, defaults: Saved): Saved {
  const given = new Fields(fragment.replace(/^#/, ""));
  const stageOf = (key: string) => {
    const index = manifest.graphs.findIndex(({ name }) => name === given.get(key));
    return index < 0 ? undefined : index;
  };
  const lost = ["stage", "split", "baseline"].find((key) => given.has(key) && stageOf(key) === undefined);
  if (lost) return insteadOf(`This document has no stage “${given.get(lost)}”`, defaults);
  if (!String(given)) return defaults;
  const whole = (key: string) => (/^\d+$/.test(given.get(key) ?? "") ? Number(given.get(key)) : undefined);
  const ids = given.get("only") === "changes" ? "changes" : given.getAll("focus");
  const tolerance = Number.parseFloat(given.get("tolerance") ?? "");
  const { leads } = defaults.view;
  // The groups round the first finding must not open where a link says how much is open.
  const selects = given.has("stage") || given.has("select") || (leads && given.has("depth"));
  const view: View = {
    stage: stageOf("stage") ?? defaults.view.stage,
    split: stageOf("split") ?? (given.has("stage") ? undefined : defaults.view.split),
    baseline: stageOf("baseline") ?? defaults.view.baseline,
    group: GROUPINGS.find((group) => group === given.get("group")) ?? defaults.view.group,
    ops: given.get("ops") === "all" ? "all" : given.has("stage") ? undefined : defaults.view.ops,
    color: given.get("color") ?? defaults.view.color,
    focus: ids.length ? { ids, steps: whole("steps") ?? (ids === "changes" ? 1 : 2) } : undefined,
    selected: selects ? given.getAll("select") : defaults.view.selected,
    edge: given.has("edge") ? given.getAll("edge") : undefined,
    leftEdge: given.has("left_edge") ? given.getAll("left_edge") : undefined,
    leads: leads && !selects,
    tolerance: tolerance >= 0 ? tolerance : defaults.view.tolerance,
  };
  view.left = view.split !== undefined && given.has("left") ? given.getAll("left") : undefined;
  const windows = given.getAll("camera").flatMap((text) => {
    const [x, y, scale, width, height] = text.split(",").map(Number);
    const sound = Number.isFinite(x + y + width + height) && scale > 1e-9 && scale <= LARGEST;
    return sound ? { x, y, scale, width, height } : [];
  });
  return {
    view,
    folds: foldsOf(given) ?? defaults.folds,
    windows: windows.length ? windows : undefined,
    query: given.get("search"),
    searched: stageOf("searched"),
    cone: CONES.find((cone) => cone === given.get("light")),
    cursor: given.get("cursor"),
    tab: TABS.find((tab) => tab === given.get("tab")),
    inspector: whole("inspector"),
    fallback: defaults,
  };
}

function foldsOf(given: Fields): Folds | undefined {
  const depth =
    given.get("expand") === "all" ? Number.POSITIVE_INFINITY : Number.parseInt(given.get("depth") ?? "", 10);
  if (Number.isNaN(depth)) return undefined;
  const folds = foldsAt(depth);
  for (const key of given.getAll("open")) folds.open.set(key, true);
  for (const key of given.getAll("close")) folds.open.set(key, false);
  for (const key of given.getAll("spread")) folds.spread.set(key, true);
  for (const key of given.getAll("fold")) folds.spread.set(key, false);
  for (const entry of given.getAll("layer")) {
    const [, layer, key] = /^(\d+)(.*)$/s.exec(entry) ?? [];
    if (key) folds.page.set(key, Number(layer));
  }
  return folds;
}

export function toFragment(saved: Saved, manifest: Manifest): string {
  const { view, folds } = saved;
  const parts: [string, string | number | undefined][] = [
    ["stage", manifest.graphs[view.stage].name],
    ["split", manifest.graphs[view.split ?? -1]?.name],
    ["baseline", manifest.graphs[view.baseline ?? -1]?.name],
    ["group", view.group],
    ["ops", view.ops],
    ["color", view.color],
    ["tolerance", view.tolerance],
  ];
  if (folds) {
    parts.push(Number.isFinite(folds.depth) ? ["depth", folds.depth] : ["expand", "all"]);
    for (const [key, open] of folds.open) parts.push([open ? "open" : "close", key]);
    for (const [key, spread] of folds.spread) parts.push([spread ? "spread" : "fold", key]);
    for (const [key, layer] of folds.page) parts.push(["layer", layer + key]);
  }
  for (const id of view.selected) parts.push(["select", id]);
  for (const id of view.left ?? []) parts.push(["left", id]);
  for (const key of view.edge ?? []) parts.push(["edge", key]);
  for (const key of view.leftEdge ?? []) parts.push(["left_edge", key]);
  if (view.focus?.ids === "changes") parts.push(["only", "changes"]);
  else for (const id of view.focus?.ids ?? []) parts.push(["focus", id]);
  parts.push(
    ["steps", view.focus?.steps],
    ["search", saved.query || undefined],
    ["searched", manifest.graphs[saved.searched ?? -1]?.name],
    ["light", saved.cone],
    ["cursor", saved.cursor],
    ["tab", saved.tab === tabFor(view) ? undefined : saved.tab],
    ["inspector", saved.inspector],
  );
  // With fewer digits, edges and letters would be smoothed differently.
  for (const { x, y, scale, width, height } of saved.windows ?? [])
    parts.push(["camera", String([x, y, scale, width, height].map((n) => +n.toPrecision(12)))]);
  const given = new Fields();
  for (const [key, value] of parts) if (value !== undefined) given.append(key, String(value));
  return given.toString();
}
