/** The keyboard. The help panel is written from the same table. */

import type { Group } from "../scene/group";
import { allSpots, type Frame, readingOrder, type Spot, spotByKey, spotOf } from "../scene/picture";
import { showing } from "../state/camera";
import type { Store, Tab } from "../state/store";
import {
  fitAll,
  focusOn,
  pan,
  spread,
  toggle,
  toggleCone,
  toggleFullScreen,
  toggleSplit,
  turnTo,
  zoom,
} from "./actions";

interface Binding {
  keys: string[];
  label?: string;
  help: string;
  /** `which` is the key's place in `keys`. */
  run(store: Store, which: number, root: HTMLElement): void;
}

export const TABS: Tab[] = ["Node", "Summary", "Code", "Source"];
const ARROWS = ["ArrowLeft", "ArrowRight", "ArrowUp", "ArrowDown"];
const sign = (which: number) => (which % 2 ? 1 : -1);

export const BINDINGS: Binding[] = [
  { keys: ARROWS.slice(2), label: "↑ ↓", help: "Follow an edge", run: (s, i) => move(s, alongEdge, sign(i)) },
  {
    keys: ARROWS.slice(0, 2),
    label: "← →",
    help: "Previous or next box",
    run: (s, i) => move(s, inOrder, sign(i)),
  },
  {
    keys: ARROWS.map((key) => `Shift+${key}`),
    label: "Shift + arrows",
    help: "Pan",
    run: (s, i) => pan(s, i < 2 ? -80 * sign(i) : 0, i < 2 ? 0 : -80 * sign(i)),
  },
  {
    keys: ["Enter", " "],
    label: "Enter",
    help: "Open or close a group",
    run: (s) => atGroup(s, () => true, toggle, false),
  },
  {
    keys: ["Backspace"],
    help: "Close the group round the cursor",
    run: (s) => atGroup(s, (spot) => !!spot.box.frame, toggle),
  },
  {
    keys: ["[", "]"],
    help: "Previous or next layer of a stack",
    run: (s, i) => atGroup(s, isStack, (_, spot) => page(s, spot, sign(i))),
  },
  { keys: ["u"], help: "Unfold or fold a stack", run: (s) => atGroup(s, isStack, spread) },
  {
    keys: ["e", "c"],
    help: "Open or close every group",
    run: (s, i) => s.refold(i ? 0 : Number.POSITIVE_INFINITY),
  },
  { keys: ["r"], help: "Back to the first view", run: (s) => s.refold(undefined, { focus: undefined }) },
  { keys: ["-", "+", "="], label: "- +", help: "Zoom", run: (s, i) => zoom(s, i ? 1.25 : 0.8) },
  { keys: ["0"], help: "Fit the whole graph", run: fitAll },
  {
    keys: ["/"],
    help: "Search",
    run: (_, __, root) => root.querySelector<HTMLInputElement>("[role=searchbox]")?.select(),
  },
  {
    keys: ["a", "d"],
    help: "Light up ancestors or descendants",
    run: (s, i) => toggleCone(s, i ? "descendants" : "ancestors"),
  },
  {
    keys: ["o"],
    help: "Only the neighbours of the selection",
    run: (s) => focusOn(s, s.view.peek().focus ? undefined : s.view.peek().selected),
  },
  { keys: [",", "."], help: "Previous or next stage", run: (s, i) => stepStage(s, sign(i)) },
  { keys: ["p", "n"], help: "Previous or next change", run: (s, i) => s.nextChange(sign(i)) },
  { keys: ["s"], help: "Split view", run: toggleSplit },
  {
    keys: ["1", "2", "3", "4"],
    label: "1 – 4",
    help: "Inspector tabs",
    run: (s, i) => (s.tab.value = TABS[i]),
  },
  { keys: ["f"], help: "Full screen", run: (_, __, root) => toggleFullScreen(root) },
  { keys: ["Escape"], label: "Esc", help: "Clear the selection", run: dismiss },
  { keys: ["?"], help: "This help", run: (s) => (s.help.value = !s.help.peek()) },
];

/** Whether a key is left to the notebook round the viewer, as those that save it and run a cell are. */
export function isForHost(event: KeyboardEvent): boolean {
  const inSearch = (event.composedPath()[0] as Element).matches("[role=searchbox]");
  const runs = event.key === "Enter" && (event.shiftKey || event.altKey) && !inSearch;
  return event.ctrlKey || event.metaKey || runs;
}

export function handleKey(event: KeyboardEvent, store: Store, root: HTMLElement): void {
  if (isForHost(event)) return;
  // A notebook would take `x` to cut the cell, and `d d` to delete it.
  event.stopPropagation();
  const target = event.target as HTMLElement;
  const key = event.shiftKey && ARROWS.includes(event.key) ? `Shift+${event.key}` : event.key;
  const typing = target.matches("input:not([type=checkbox]), select");
  const theirs = target.tagName !== "CANVAS" && /Arrow|Enter|^ $|Backspace/.test(key);
  if (event.defaultPrevented || event.altKey || typing || theirs) return;
  const binding = BINDINGS.find(({ keys }) => keys.includes(key));
  if (!binding) return;
  event.preventDefault();
  binding.run(store, binding.keys.indexOf(key), root);
}

function dismiss(store: Store): void {
  if (store.help.peek()) store.help.value = false;
  else if (store.cone.peek()) store.cone.value = undefined;
  else if (store.view.peek().selected.length) store.select([]);
  else store.find("");
}

function stepStage(store: Store, direction: number): void {
  const { stage } = store.view.peek();
  const { changes, graphs } = store.manifest.peek();
  const linked =
    direction > 0
      ? changes.find((c) => c.before === stage)?.after
      : changes.find((c) => c.after === stage)?.before;
  const next = linked ?? stage + direction;
  if (graphs[next]) store.step(next);
}

function cursorOf({ main }: Store): Spot | undefined {
  const [shown, key] = [main.shown.peek(), main.cursor.peek()];
  if (!shown) return undefined;
  const op = [...shown.selected.ops].at(-1);
  return (
    (key ? spotByKey(shown.picture, key) : undefined) ??
    (op === undefined ? undefined : shown.scene.locate(shown.picture, op))
  );
}

function move(
  store: Store,
  next: (spot: Spot, direction: number) => Spot | undefined,
  direction: number,
): void {
  const { main } = store;
  const shown = main.shown.peek();
  if (!shown) return;
  const here = cursorOf(store);
  const spot = here ? next(here, direction) : end(shown.picture, undefined, 1);
  if (!spot) return;
  const { child, key, face, frame } = spot.box;
  main.cursor.value = typeof child === "number" ? undefined : key;
  if (typeof child === "number") {
    store.select([shown.scene.flow.nodes[child]]);
    return;
  }
  store.announcement.value = `${frame ? "Open" : "Closed"} group ${face.title}, ${face.caption}`;
  main.look(showing(main.camera.peek(), spot, main.size.peek()));
}

function end(frame: Frame, parent: Spot | undefined, direction: number): Spot {
  return spotOf(frame, readingOrder(frame).at(direction > 0 ? 0 : -1) as number, parent);
}

function inOrder(spot: Spot, direction: number): Spot | undefined {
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

/** To the nearest box at the other end of an edge, out of and into open groups. */
function alongEdge(spot: Spot, direction: number): Spot | undefined {
  if (direction > 0 && spot.box.frame) return end(spot.box.frame, spot, 1);
  for (let at: Spot | undefined = spot; at; at = at.parent) {
    const { siblings, index, parent } = at;
    const [found] = siblings.edges
      .flatMap(({ from, to }) => ((direction > 0 ? from : to) === index ? [direction > 0 ? to : from] : []))
      .filter((other) => other < siblings.boxes.length)
      .map((other) => spotOf(siblings, other, parent))
      .sort((a, b) => direction * (a.y - b.y));
    let inner = found;
    while (inner?.box.frame) inner = end(inner.box.frame, inner, direction);
    if (inner) return inner;
  }
  return undefined;
}

function isStack({ box }: Spot): boolean {
  return typeof box.child !== "number" && box.child.layers.length > 0;
}

/** Acts on the nearest fitting group at or round the cursor. With no cursor, on the first stack. */
function atGroup(
  store: Store,
  fits: (spot: Spot) => boolean,
  act: (store: Store, spot: Spot) => void,
  climb = true,
): void {
  let spot = cursorOf(store);
  while (spot && (typeof spot.box.child === "number" || !fits(spot))) spot = climb ? spot.parent : undefined;
  const picture = store.main.shown.peek()?.picture;
  if (!spot && fits === isStack && picture) spot = [...allSpots(picture)].find(isStack);
  if (!spot) return;
  store.main.cursor.value = spot.box.key;
  act(store, spot);
}

function page(store: Store, spot: Spot, direction: number): void {
  const { length } = (spot.box.child as Group).layers;
  turnTo(store, spot, ((spot.box.frame?.layer ?? -direction) + direction + length) % length);
}
