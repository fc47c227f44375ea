/**
 * Chooses the first view. Groups open in the order of the work that they hold, outer ones first,
 * for as long as the main blocks stay on the screen at a size that can be read.
 */

import { HEAD } from "./faces";
import { copyFolds, type Folds, foldsAt } from "./folds";
import { type Group, isLoose } from "./group";
import { allSpots, type Box, type Frame, type Spot, spotByKey } from "./picture";
import type { Building, Scene } from "./scene";

/** The smallest scale at which the picture is comfortable to read. */
export const READABLE = 0.8;
/** How many screens long the picture may get to show a model's core, and another of its stacks. */
const LONG = 2.2;
const LONGISH = 1.3;
/** The height of a row of plain ops, with the gap under it. */
const LEAST_ROW = 46;
const TRIES = 24;
/** A group with this share of the work that groups hold is a main block. */
const MAIN = 0.2;
/** Each level down, a group counts for this much less. */
const DEEPER = 0.4;
/** With fewer boxes than this, a view that runs off the bottom is better than one that fits. */
const FEW = 8;
/** With fewer than this, any view is better, however long. */
const BARE = 6;
/** Values that share one line into a closed group each get their own into an open one. */
const MOST_PORTS = 10;

export function* openingView(
  scene: Scene,
  width: number,
  height: number,
): Building<{ folds: Folds; picture: Frame }> {
  let folds = foldsAt(0);
  let picture = yield* scene.build(folds);
  const tried = new Set<string>();
  let long: { folds: Folds; picture: Frame } | undefined;
  const shares = new Map<Group, number>();
  const shareOf = (group: Group) => {
    if (!shares.has(group)) shares.set(group, scene.tree.work.share(group));
    return shares.get(group) as number;
  };
  const total = picture.boxes.reduce(
    (sum, { child }) => sum + (isLoose(child) ? 0 : shareOf(child as Group)),
    0,
  );
  /** A group in the top layer of a stack stands for its twins in the others. */
  const weight = ({ box, parent }: Spot): number => {
    let share = shareOf(box.child as Group);
    for (let outer = parent; outer; outer = outer.parent)
      share *= (outer.box.child as Group).layers.length || 1;
    return share;
  };
  const worth = (spot: Spot): number => {
    const group = spot.box.child as Group;
    let level = 0;
    for (let outer = spot.parent; outer; outer = outer.parent) level++;
    // A change or a problem that hides in a group is a reason to open it.
    return (
      weight(spot) * DEEPER ** level * (group.kind === "section" ? 0.5 : 1) * (spot.box.face.left ? 1.2 : 1)
    );
  };

  while (tried.size < TRIES && scene.tree.grouping !== "none") {
    const spots = [...allSpots(picture)].filter((spot) => !spot.box.frame);
    const wanted = ({ box }: Spot) =>
      typeof box.child !== "number" &&
      !isLoose(box.child) &&
      !box.child.origin &&
      !tried.has(box.key) &&
      // A closed kernel shows its code.
      box.child.kind !== "kernel" &&
      (!box.child.prepares || !!box.face.left || 2 * box.child.ops.length > scene.flow.nodes.length);
    const next = spots
      .filter(wanted)
      .reduce<Spot | undefined>(
        (best, spot) => (!best || worth(spot) > worth(best) ? spot : best),
        undefined,
      );
    if (!next) break;
    tried.add(next.box.key);
    const group = next.box.child as Group;
    const share = weight(next) / total;
    const bare = spots.length < BARE;
    // The glue round a stack does not get room that the stack itself was refused.
    const closedStack = ({ child, frame }: Box) =>
      !frame && typeof child !== "number" && child.layers.length > 0;
    if (
      group.kind === "section" &&
      share < MAIN &&
      !next.box.face.left &&
      next.siblings.boxes.some(closedStack)
    )
      continue;
    // The inside of one layer is detail. The list of layers, and what a layer is made of, are not.
    let inLayer = group.kind !== "stack" && group.differences.length > 0;
    for (let outer = next.parent; outer; outer = outer.parent)
      inLayer ||= outer.box.frame?.group.layers[0]?.kind === "module";
    const lists = group.kind !== "stack" && share >= MAIN && !inLayer && holdsStack(scene, group);
    const main = share >= MAIN && !inLayer && group.kind !== "section";
    const core = bare || lists || (share > 0.6 && (main || spots.length < FEW));
    const room =
      (height / READABLE) *
      (core || (main && group.kind === "call")
        ? LONG
        : main && (group.kind === "stack" || group.parent?.kind === "layer")
          ? LONGISH
          : 1);
    if (!bare && (picture.height > room - 50 || picture.height + leastGrowth(scene, next) > room)) continue;

    const wider = copyFolds(folds);
    wider.open.set(next.box.key, true);
    const trial = yield* scene.build(wider);
    const inSight = (spot: Spot) =>
      (spot.y + HEAD) * READABLE < height - 24 ||
      typeof spot.box.child === "number" ||
      (spot.box.child.kind !== "stack" && weight(spot) < MAIN * total);
    // Where the picture runs off the bottom, no stack or main block that was in sight may go with it.
    const keeps = () =>
      [...allSpots(trial)].every(
        (spot) => inSight(spot) || !spots.some((old) => old.box.key === spot.box.key && inSight(old)),
      );
    const fits = trial.height <= room && (trial.height * READABLE <= height || keeps());
    const narrow = trial.width <= Math.max(width / READABLE - 16, picture.width);
    const frame = spotByKey(trial, next.box.key)?.box.frame;
    const tidy = !frame || frame.ins.size + new Set(frame.outs.values()).size <= MOST_PORTS * (lists ? 4 : 1);
    if (fits && narrow && tidy) [folds, picture, long] = [wider, trial, undefined];
    else if (bare && (!long || (narrow && tidy && trial.height < long.picture.height)))
      long = { folds: wider, picture: trial };
  }
  return long ?? { folds, picture };
}

/** How much taller its frame gets, at least, if a group opens. It spares laying out what cannot fit. */
function leastGrowth({ wirings }: Scene, { box, siblings, index }: Spot): number {
  const group = box.child as Group;
  const rows = wirings.of(group.layers[0] ?? group).row.reduce((most, row) => Math.max(most, row + 1), 0);
  const tops = siblings.layout.y;
  const beside = siblings.boxes.reduce(
    (most, { height }, i) => (tops[i] === tops[index] ? Math.max(most, height) : most),
    0,
  );
  return HEAD + rows * LEAST_ROW - beside;
}

/** Whether a stack does most of a group's work, in it or in the one group that makes up most of it. */
function holdsStack(scene: Scene, group: Group): boolean {
  const { tree } = scene;
  const inner = tree.children(group).filter((child) => typeof child !== "number");
  const stacked = inner.reduce((sum, child) => sum + (child.layers.length ? child.ops.length : 0), 0);
  const most = inner.find((child) => 2 * child.ops.length > group.ops.length);
  return 3 * stacked > group.ops.length || (!!most && holdsStack(scene, most));
}
