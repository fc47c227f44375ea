/**
 * Keeps the two cameras of a split view in step.
 *
 * They have one scale and move by the same amount, for as long as that leaves corresponding ops
 * nearly level. Where one graph is much longer than the other, its camera catches up. The rule
 * depends on where the cameras are and not on how they came there, so a pan that is undone leaves
 * both as they were.
 */

import { allSpots } from "../scene/picture";
import type { Document } from "../schema/document";
import type { Camera } from "./camera";
import type { Shown } from "./pane";
import { opsFor } from "./showing";

const MOST_SAMPLES = 200;
/** Corresponding ops may be this share of the pane's height apart. */
const SLACK = 0.25;

/** Pairs of heights that correspond, in the main picture and in the left one. Both ascend. */
export type Levels = number[][];

export async function levelsOf(document: Document, main: Shown, left: Shown): Promise<Levels> {
  const heights = [main, left].map(({ picture }) => [0, picture.height]);
  const spots = [...allSpots(main.picture)].filter(({ box }) => !box.frame);
  for (let i = 0; i < spots.length; i += Math.ceil(spots.length / MOST_SAMPLES)) {
    const { child } = spots[i].box;
    const node = main.scene.flow.nodes[typeof child === "number" ? child : child.ops[child.ops.length - 1]];
    const op = opsFor(left, await document.follow([node], main.stage, left.stage)).at(-1);
    const other = op === undefined ? undefined : left.scene.locate(left.picture, op);
    if (!other || other.box.frame) continue;
    heights[0].push(spots[i].y);
    heights[1].push(other.y);
  }
  // Sorting each list apart gives a map that never turns back, even where ops changed their order.
  for (const list of heights) list.sort((a, b) => a - b);
  return heights[0].map((y, i) => [y, heights[1][i]]);
}

/** The height in the other picture that corresponds to `y` in the main one, or else in the left one. */
export function across(levels: Levels, y: number, fromMain: boolean): number {
  const [from, to] = [+!fromMain, +fromMain].map((side) => levels.map((pair) => pair[side]));
  const next = from.findIndex((level) => level > y);
  if (next <= 0) return y + (to.at(next) as number) - (from.at(next) as number);
  return to[next - 1] + ((y - from[next - 1]) / (from[next] - from[next - 1])) * (to[next] - to[next - 1]);
}

/** Takes two cameras as level. The result gives the other camera for a new place of one. */
export function tie(given: Levels, main: Camera, left: Camera, height: number) {
  const [dx, dy] = [left.x - main.x, left.y - main.y];
  const middle = main.y + height / 2 / main.scale;
  // Cameras that are level at a place of the user's choosing may be far apart in the middle. They
  // then come together within a screen, since the levels on the way there are left out.
  const reach = height / 2 / main.scale;
  const far = Math.abs(across(given, middle, true) - middle - dy) > 2 * reach * SLACK;
  const clear = ([a, b]: number[]) =>
    Math.min(a - middle, b - middle - dy) > reach || Math.max(a - middle, b - middle - dy) < -reach;
  const levels = far ? [...given.filter(clear), [middle, middle + dy]].sort(([a], [b]) => a - b) : given;
  return ({ x, y, scale }: Camera, isMain: boolean): Camera => {
    const half = height / 2 / scale;
    const slack = 2 * half * SLACK;
    const [low, high] = [-slack, slack].map((by) =>
      isMain ? across(levels, y + half, true) + by : across(levels, y + half + by, false),
    );
    const sign = isMain ? 1 : -1;
    return { x: x + sign * dx, y: Math.max(low - half, Math.min(y + sign * dy, high - half)), scale };
  };
}
