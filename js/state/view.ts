/** The user's choices, and the text that holds them in a URL fragment or a widget's trait. */

import { type Folds, foldsAt } from "../scene/folds";
import type { Grouping } from "../scene/places";
import type { Manifest } from "../schema/wire";
import { Fields } from "./fields";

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
  color?: string;
  focus?: Focus;
  /** Ids of nodes of `stage`. */
  selected: string[];
}

/** `fxviz/views/options.py` writes these. */
export interface Options {
  stage?: string;
  group?: Grouping;
  depth?: number | "all";
  color?: string;
  baseline?: string;
  height?: number;
  selected?: string[];
  fragment?: string;
}

/** With no folds, the viewer chooses what to open. */
export interface Saved {
  view: View;
  folds?: Folds;
}

const GROUPINGS: Grouping[] = ["module", "partition", "none"];

export function fromOptions(options: Options, manifest: Manifest): Saved {
  const { stage, group, depth, color, baseline, selected, fragment } = options;
  const given = new Fields(fragment);
  const chosen = { group, color, baseline, [depth === "all" ? "expand" : "depth"]: depth };
  for (const [key, value] of fragment ? [] : Object.entries(chosen)) {
    if (value !== undefined) given.set(key, String(value));
  }
  if (stage !== undefined) given.set("stage", stage);
  given.delete("select");
  for (const id of selected ?? []) given.append("select", id);
  const view: View = { stage: manifest.graphs.length - 1, group: "module", selected: [] };
  return fromFragment(given.toString(), manifest, { view });
}

/** What a fragment leaves out is as in `defaults`. What it gets wrong is ignored. */
export function fromFragment(fragment: string, manifest: Manifest, defaults: Saved): Saved {
  const given = new Fields(fragment.replace(/^#/, ""));
  const stageOf = (key: string) => {
    const index = manifest.graphs.findIndex(({ name }) => name === given.get(key));
    return index < 0 ? undefined : index;
  };
  const view: View = {
    stage: stageOf("stage") ?? defaults.view.stage,
    split: stageOf("split") ?? (given.has("stage") ? undefined : defaults.view.split),
    baseline: stageOf("baseline") ?? defaults.view.baseline,
    group: GROUPINGS.find((group) => group === given.get("group")) ?? defaults.view.group,
    color: given.get("color") ?? defaults.view.color,
    focus: undefined,
    selected: given.has("stage") || given.has("select") ? given.getAll("select") : defaults.view.selected,
  };
  const depth =
    given.get("expand") === "all" ? Number.POSITIVE_INFINITY : Number.parseInt(given.get("depth") ?? "", 10);
  if (Number.isNaN(depth)) return { view, folds: defaults.folds };
  const folds = foldsAt(depth);
  for (const key of given.getAll("open")) folds.open.set(key, true);
  for (const key of given.getAll("close")) folds.open.set(key, false);
  for (const key of given.getAll("spread")) folds.spread.set(key, true);
  for (const key of given.getAll("fold")) folds.spread.set(key, false);
  for (const entry of given.getAll("layer")) {
    const [, layer, key] = /^(\d+)(.*)$/s.exec(entry) ?? [];
    if (key) folds.page.set(key, Number(layer));
  }
  return { view, folds };
}

export function toFragment({ view, folds }: Saved, manifest: Manifest): string {
  const parts: [string, string | number | undefined][] = [
    ["stage", manifest.graphs[view.stage].name],
    ["split", manifest.graphs[view.split ?? -1]?.name],
    ["baseline", manifest.graphs[view.baseline ?? -1]?.name],
    ["group", view.group],
    ["color", view.color],
  ];
  if (folds) {
    parts.push(Number.isFinite(folds.depth) ? ["depth", folds.depth] : ["expand", "all"]);
    for (const [key, open] of folds.open) parts.push([open ? "open" : "close", key]);
    for (const [key, spread] of folds.spread) parts.push([spread ? "spread" : "fold", key]);
    for (const [key, layer] of folds.page) parts.push(["layer", layer + key]);
  }
  for (const id of view.selected) parts.push(["select", id]);
  const given = new Fields();
  for (const [key, value] of parts) if (value !== undefined) given.append(key, String(value));
  return given.toString();
}
