/** Chooses the first view: groups open, largest first, until the view is full. */

import { copyFolds, type Folds, foldsAt } from "./folds";
import { allSpots, type Frame, type Spot, spotByKey } from "./picture";
import type { Building, Scene } from "./scene";

/** The smallest scale at which the picture is comfortable to read. */
export const READABLE = 0.8;
const TRIES = 24;
/** With fewer boxes than this, a view that runs off the bottom is better than one that fits. */
const FEW = 10;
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
  const total = scene.flow.nodes.length;
  while (tried.size < TRIES && scene.tree.grouping !== "none") {
    const spots = [...allSpots(picture)].filter((spot) => !spot.box.frame);
    const next = spots
      .filter(({ box }) => typeof box.child !== "number" && !tried.has(box.key))
      .reduce<Spot | undefined>(
        (best, spot) => (!best || worth(spot) > worth(best) ? spot : best),
        undefined,
      );
    if (!next) break;
    const needed = spots.length < FEW || (worth(next) > 0.6 * total && spots.length < 2 * FEW);
    if (!needed && picture.height * READABLE > height - 40) break;
    tried.add(next.box.key);
    const wider = copyFolds(folds);
    wider.open.set(next.box.key, true);
    const trial = yield* scene.build(wider);
    const fits = trial.height * READABLE <= height * (needed ? 2.2 : 1);
    const narrow = trial.width * READABLE <= Math.max(width * (needed ? 1.25 : 1), picture.width * READABLE);
    const frame = spotByKey(trial, next.box.key)?.box.frame;
    const tidy = !frame || frame.ins.size + frame.outs.size <= MOST_PORTS;
    if (fits && narrow && tidy) [folds, picture, long] = [wider, trial, undefined];
    else if (spots.length < BARE && (!long || (narrow && tidy && trial.height < long.picture.height)))
      long = { folds: wider, picture: trial };
  }
  return long ?? { folds, picture };
}

/** A group is worth opening for its size, and more so if a change or a problem hides in it. */
function worth({ box }: Spot): number {
  const { child, face } = box;
  if (typeof child === "number") return 0;
  return child.ops.length * (child.kind === "section" ? 0.5 : 1) * (face.left ? 1.2 : 1);
}
