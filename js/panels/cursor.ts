/**
 * The keyboard's cursor, and the keys that move it or act where it is.
 *
 * It is on the selected op, unless it was last put on a group. In a split it is in the lead pane.
 */

import { type Group, holds, opsOf } from "../scene/group";
import { allSpots, type Frame, readingOrder, type Spot, spotByKey, spotOf } from "../scene/picture";
import { showing } from "../state/camera";
import type { Shown } from "../state/pane";
import type { Store } from "../state/store";
import { turnTo } from "./actions";

/** Of an op's many users, only this many are looked for in the picture. */
const MOST_ENDS = 500;

/** A box, or a node that has to be brought into the picture. */
type Step = (spot: Spot, direction: number, shown: Shown, onGroup: boolean) => Spot | number | undefined;

function cursorOf({ screen: { lead }, cursor }: Store): Spot | undefined {
  const [shown, key] = [lead.shown.peek(), cursor.peek()];
  return (shown && key ? spotByKey(shown.picture, key) : undefined) ?? lead.selection;
}

export function move(store: Store, next: Step, direction: number): void {
  const { lead } = store.screen;
  const shown = lead.shown.peek();
  if (!shown) return;
  const here = cursorOf(store);
  const to = here ? next(here, direction, shown, !!store.cursor.peek()) : end(shown.picture, undefined, 1);
  if (to === undefined) return;
  if (typeof to === "number" || typeof to.box.child === "number") {
    store.select([typeof to === "number" ? to : shown.scene.flow.nodes[to.box.child as number]], shown.stage);
    return;
  }
  const { key, face, frame, child } = to.box;
  if (child.kind === "views") {
    store.select([shown.scene.flow.nodes[child.ops.at(direction > 0 ? 0 : -1) as number]], shown.stage);
    return;
  }
  store.cursor.value = key;
  store.announcement.value = `${frame ? "Open" : "Closed"} group ${face.title}, ${face.caption}`;
  store.screen.look(lead, showing(lead.camera.peek(), to, lead.size.peek()));
}

function end(frame: Frame, parent: Spot | undefined, direction: number): Spot {
  return spotOf(frame, readingOrder(frame).at(direction > 0 ? 0 : -1) as number, parent);
}

export function inOrder(spot: Spot, direction: number): Spot | undefined {
  if (direction > 0 && spot.box.frame) return end(spot.box.frame, spot, 1);
  for (let at: Spot | undefined = spot; at; at = at.parent) {
    const order = readingOrder(at.siblings);
    const index = order[order.indexOf(at.index) + direction];
    if (index === undefined && direction < 0) return at.parent;
    if (index === undefined) continue;
    let found = spotOf(at.siblings, index, at.parent);
    while (direction < 0 && found.box.frame) found = end(found.box.frame, found, -1);
    return found;
  }
  return undefined;
}

/** To the nearest box that an edge of the graph joins to this one. */
export const alongEdge: Step = (spot, direction, { scene, picture, graph, nodes }, onGroup) => {
  const { flow } = scene;
  const { child, frame } = spot.box;
  const down = direction > 0;
  if (down && frame && onGroup) return end(frame, spot, 1);
  // A weight or a check is drawn in another op's box, and has edges of its own.
  const node = nodes.at(-1) ?? -1;
  if (!onGroup && flow.opOf[node] < 0)
    return down
      ? graph.users(node)[0]
      : graph
          .uses(node)
          .map((use) => graph.used(node, use))
          .find((n) => n >= 0);

  const ends = new Set<number>();
  for (const op of opsOf(child)) {
    if (down) for (const e of flow.edgesFrom(op)) ends.add(flow.to[e]);
    else for (let e = flow.first[op]; e < flow.first[op + 1]; e++) ends.add(flow.from[e]);
  }
  // Ops are numbered in the order of the flow. One in a hidden layer is found as its stack's frame.
  const distance = ({ box, x, y, width }: Spot) =>
    box.frame
      ? Number.MAX_VALUE
      : Math.abs(y - spot.y) + Math.abs(x + width / 2 - spot.x - spot.width / 2) / 1e3;
  const [nearest] = [...ends]
    .filter((op) => op >= 0 && !holds(child, op))
    .sort((a, b) => direction * (a - b))
    .slice(0, MOST_ENDS)
    .map((op) => ({ op, at: scene.locate(picture, op) as Spot }))
    .sort((a, b) => distance(a.at) - distance(b.at));
  return nearest?.at.box.frame ? flow.nodes[nearest.op] : nearest?.at;
};

export function isStack({ box }: Spot): boolean {
  return typeof box.child !== "number" && box.child.layers.length > 0;
}

/** Acts on the nearest fitting group at or round the cursor. With no cursor, on the first stack. */
export function atGroup(
  store: Store,
  fits: (spot: Spot) => boolean,
  act: (store: Store, spot: Spot) => void,
  climb = true,
): void {
  let spot = cursorOf(store);
  while (spot && (typeof spot.box.child === "number" || !fits(spot))) spot = climb ? spot.parent : undefined;
  const picture = store.screen.lead.shown.peek()?.picture;
  if (!spot && fits === isStack && picture) spot = [...allSpots(picture)].find(isStack);
  if (spot) act(store, spot);
}

export function page(store: Store, spot: Spot, direction: number): void {
  const { length } = (spot.box.child as Group).layers;
  turnTo(store, spot, ((spot.box.frame?.layer ?? -direction) + direction + length) % length);
}
