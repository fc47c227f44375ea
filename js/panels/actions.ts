/** What a click on a part of the picture does. The keyboard does the same things. */

import type { Target } from "../draw/sight";
import { farUsers } from "../scene/chips";
import type { Group } from "../scene/group";
import type { Net, Spot } from "../scene/picture";
import { count } from "../schema/format";
import { zoomed } from "../state/camera";
import type { Pane, Shown } from "../state/pane";
import { edgeKey } from "../state/showing";
import type { Store } from "../state/store";
import type { Cone } from "../state/view";

export function activate(store: Store, pane: Pane, target: Target | undefined, adding = false): void {
  const shown = pane.shown.peek();
  if (!shown) return;
  const { flow } = shown.scene;
  const select = (node: number) => {
    const others = adding ? shown.nodes.filter((other) => other !== node) : [];
    store.select(adding && shown.nodes.includes(node) ? others : [...others, node], shown.stage);
  };
  store.cursor.value = undefined;
  store.screen.lead = pane;
  if (!target || target.kind === "frame") {
    const inspected = store.inspected.peek();
    if (inspected?.nodes.length || inspected?.edge) store.select([]);
    return;
  }
  const { spot, chip, value = 0 } = target;
  const { child } = spot.box;
  if (target.kind === "toggle") toggle(store, spot);
  else if (target.kind === "spread") spread(store, spot);
  else if (target.kind === "page") turnTo(store, spot, value);
  else if (target.kind === "row" || target.kind === "badge") select(value);
  else if (chip?.kind === "in") select(flow.carried(chip.values[0]).node);
  else if (chip?.kind === "out")
    select(flow.nodes[farUsers(flow, child, chip.values)[0] ?? flow.source(chip.values[0])]);
  else select(flow.nodes[child as number]);
}

export function selectEdge(store: Store, pane: Pane, { values }: Net): void {
  const { flow } = (pane.shown.peek() as Shown).scene;
  const keys = values.map((value) => edgeKey(flow, value));
  store.cone.value = undefined;
  store.tab.value = "Node";
  store.announcement.value = `Selected the edge from ${flow.graph.name(flow.carried(values[0]).node)}`;
  store.change({ selected: [], [pane === store.main ? "edge" : "leftEdge"]: keys });
}

export function toggle(store: Store, { box }: Spot): void {
  store.announcement.value = `${box.frame ? "Closed" : "Opened"} ${box.face.title}`;
  store.cursor.value = box.key;
  // A group's name, which is what was clicked, is at its left.
  store.fold((folds) => folds.open.set(box.key, !box.frame), { anchor: box.key, along: 0 });
}

export function spread(store: Store, { box }: Spot): void {
  store.cursor.value = box.key;
  const folded = !box.frame || box.frame.layer !== undefined;
  store.fold(
    (folds) => {
      folds.open.set(box.key, true);
      folds.spread.set(box.key, folded);
    },
    { anchor: box.key, along: 1 },
  );
}

export function turnTo(store: Store, { box }: Spot, layer: number): void {
  store.cursor.value = box.key;
  const { layers } = box.child as Group;
  store.announcement.value = `${layers[layer].title}, ${layer + 1} of ${count(layers.length, "layer")}`;
  store.fold(
    (folds) => {
      folds.open.set(box.key, true);
      folds.page.set(box.key, layer);
    },
    { anchor: box.key, along: box.frame ? 1 : 0 },
  );
}

export function pan(store: Store, dx: number, dy: number, pane = store.screen.lead): void {
  const { x, y, scale } = pane.camera.peek();
  store.screen.look(pane, { x: x - dx / scale, y: y - dy / scale, scale });
}

/** About a point of the screen, or else its middle. */
export function zoom(store: Store, factor: number, pane = store.screen.lead, x?: number, y?: number): void {
  const [{ screen }, size] = [store, pane.size.peek()];
  screen.look(
    pane,
    zoomed(pane.camera.peek(), factor, x ?? size.width / 2, y ?? size.height / 2, screen.extent, size),
  );
}

export function fitAll(store: Store): void {
  store.screen.fitAll();
}

export function toggleCone(store: Store, cone: Cone): void {
  store.cone.value = store.cone.peek() === cone ? undefined : cone;
}

export function focusOn(store: Store, ids: string[] | "changes" | undefined, steps = 2): void {
  const focus = ids?.length ? { ids, steps } : undefined;
  store.refold(focus && ids !== "changes" ? Number.POSITIVE_INFINITY : undefined, { focus });
}

export function toggleEveryOp(store: Store): void {
  store.screen.folds ??= store.main.shown.peek()?.folds;
  store.change({ ops: store.view.peek().ops ? undefined : "all" }, { reveal: true });
}

export function toggleSplit(store: Store): void {
  const { stage, split } = store.view.peek();
  const { graphs, changes } = store.manifest.peek();
  const other =
    store.main.shown.peek()?.baseline ??
    changes.find((c) => c.before === stage)?.after ??
    (stage + 1) % graphs.length;
  store.screen.folds ??= store.main.shown.peek()?.folds;
  if (graphs.length > 1)
    store.change({ split: split === undefined ? other : undefined }, { fit: true, reveal: true });
}

export function toggleFullScreen(inside: Element): void {
  const { host } = inside.getRootNode() as ShadowRoot;
  if (document.fullscreenElement) document.exitFullscreen();
  else host.requestFullscreen().catch(() => {});
}
