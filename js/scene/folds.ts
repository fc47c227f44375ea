/** Which groups are open, which stacks are spread out, and which layer each stack shows. */

import { type Group, isLoose } from "./group";

/** Groups go by keys. The layers of a folded stack share one, so that they open alike. */
export interface Folds {
  /**
   * Groups down to this level are open unless `open` says otherwise. Infinity also spreads stacks,
   * and opens what one op became and the setup that holds no module.
   */
  depth: number;
  open: Map<string, boolean>;
  spread: Map<string, boolean>;
  page: Map<string, number>;
  /** The views that a search or a finding names. Their chains are open for as long as it does. */
  found?: Set<number>;
}

export function foldsAt(depth: number): Folds {
  return { depth, open: new Map(), spread: new Map(), page: new Map() };
}

export function copyFolds({ depth, open, spread, page }: Folds): Folds {
  return { depth, open: new Map(open), spread: new Map(spread), page: new Map(page) };
}

export function isOpen({ open, depth, found }: Folds, key: string, level: number, group: Group): boolean {
  if (group.kind === "views") return open.get(key) || group.ops.some((op) => found?.has(op));
  const isDetail = group.origin || (group.prepares && group.parts?.every(isLoose));
  return (
    open.get(key) ??
    (group.origin?.telling || (isDetail ? depth === Number.POSITIVE_INFINITY : level <= depth))
  );
}

/** The layer that a stack shows, or none if it is spread out or is no stack. */
export function shownLayer(folds: Folds, key: string, group: Group): number | undefined {
  if (!group.layers.length || (folds.spread.get(key) ?? folds.depth === Number.POSITIVE_INFINITY))
    return undefined;
  return Math.min(folds.page.get(key) ?? 0, group.layers.length - 1);
}

/** Opens the groups of a path from `Tree.around`, and turns its stacks to the right layers. */
export function revealed(start: Folds, paths: Group[][]): Folds {
  const folds = copyFolds(start);
  let changed = false;
  for (const path of paths) {
    for (let i = 0, level = 1, key = ""; i < path.length; i++, level++) {
      key += `/${path[i].name}`;
      if (!isOpen(folds, key, level, path[i])) changed = !!folds.open.set(key, true);
      const shown = shownLayer(folds, key, path[i]);
      if (shown === undefined) continue;
      const wanted = path[i].layers.indexOf(path[++i]);
      if (wanted !== shown) changed = !!folds.page.set(key, wanted);
    }
  }
  return changed ? folds : start;
}
