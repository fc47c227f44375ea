/** The keyboard. The help panel is written from the same table. */

import type { Store } from "../state/store";
import { TABS } from "../state/view";
import {
  fitAll,
  focusOn,
  pan,
  spread,
  toggle,
  toggleCone,
  toggleEveryOp,
  toggleFullScreen,
  toggleSplit,
  zoom,
} from "./actions";
import { alongEdge, atGroup, inOrder, isStack, move, page } from "./cursor";

interface Binding {
  keys: string[];
  label?: string;
  help: string;
  /** `which` is the key's place in `keys`. */
  run(store: Store, which: number, root: HTMLElement): void;
}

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
  { keys: ["v"], help: "Show every op, or fold views again", run: toggleEveryOp },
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
  { keys: ["Escape"], label: "Esc", help: "Clear the selection, or leave the viewer", run: dismiss },
  { keys: ["?"], help: "This help", run: (s) => (s.help.value = !s.help.peek()) },
];

const TEXT_BOX = "input:not([type=checkbox])";

/** Whether a key is left to the notebook round the viewer, as those that save it and run a cell are. */
export function isForHost(event: KeyboardEvent): boolean {
  const target = event.composedPath()[0] as Element;
  const runs = event.key === "Enter" && (event.shiftKey || event.altKey);
  if (!event.ctrlKey && !event.metaKey) return runs && !target.matches("[role=searchbox]");
  // Which keys edit text depends on the system and the keyboard, so a text box keeps all but these two.
  return !target.matches(TEXT_BOX) || (!event.altKey && /^(s|Enter)$/i.test(event.key));
}

export function handleKey(event: KeyboardEvent, store: Store, root: HTMLElement): void {
  if (isForHost(event)) return;
  // A notebook would take `x` to cut the cell, and `d d` to delete it.
  event.stopPropagation();
  const target = event.target as HTMLElement;
  const key = event.shiftKey && ARROWS.includes(event.key) ? `Shift+${event.key}` : event.key;
  const typing = target.matches(`${TEXT_BOX}, select`);
  // A button has a use for Enter and Space, and a panel or a list for the arrows as well.
  const ownKeys = target.closest(".inspector, .navigator, .popup")
    ? /Arrow|Enter|^ $|Backspace/
    : /Enter|^ $/;
  const theirs = !target.matches("canvas, .app") && ownKeys.test(key);
  if (event.defaultPrevented || event.altKey || typing || theirs) return;
  const binding = BINDINGS.find(({ keys }) => keys.includes(key));
  if (!binding) return;
  event.preventDefault();
  store.touched = true;
  binding.run(store, binding.keys.indexOf(key), root);
}

function dismiss(store: Store, _: number, root: HTMLElement): void {
  if (store.help.peek()) store.help.value = false;
  else if (store.cone.peek()) store.cone.value = undefined;
  else if (store.inspected.peek()?.nodes.length || store.inspected.peek()?.edge) store.select([]);
  else if (store.query.peek()) store.find("");
  else if (root.matches(".framed")) leave(root.getRootNode() as ShadowRoot);
}

/** Gives the keys back to the notebook, by way of the cell round the viewer. */
function leave({ host, activeElement }: ShadowRoot): void {
  (activeElement as HTMLElement | null)?.blur();
  host.parentElement?.closest<HTMLElement>("[tabindex]")?.focus({ preventScroll: true });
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
