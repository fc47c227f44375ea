/** Dragging, pinching, the wheel and clicks. */

import type { Store } from "../state/store";
import { activate, pan, selectEdge, zoom } from "./actions";
import type { Surface } from "./surface";

const CLICK_SLOP = 4;

/** `ownsWheel` says whether there is no page that the wheel should scroll instead. */
export function listen(
  surface: Surface,
  store: Store,
  ownsWheel: () => boolean,
  onWheelPassed: () => void,
  signal: AbortSignal,
): void {
  const { canvas, pane } = surface;
  const pointers = new Map<number, { x: number; y: number }>();
  let travelled = 0;
  const at = (event: MouseEvent) => {
    const { left, top } = canvas.getBoundingClientRect();
    return { x: event.clientX - left, y: event.clientY - top };
  };
  const on = <K extends keyof HTMLElementEventMap>(
    type: K,
    handle: (event: HTMLElementEventMap[K]) => void,
  ) => canvas.addEventListener(type, handle, { signal, passive: false });

  on("pointerdown", (event) => {
    if (event.button > 1) return;
    travelled = pointers.size ? CLICK_SLOP + 1 : 0;
    pointers.set(event.pointerId, at(event));
    canvas.setPointerCapture(event.pointerId);
    canvas.focus({ preventScroll: true });
  });
  on("pointermove", (event) => {
    const [now, before] = [at(event), pointers.get(event.pointerId)];
    if (!before) {
      const target = surface.targetAt(now.x, now.y);
      const active = target && target.kind !== "frame";
      surface.hover.value = active ? target.spot.box.key : undefined;
      canvas.style.cursor = active || surface.netAt(now.x, now.y) ? "pointer" : "";
      canvas.title = target?.kind === "spread" ? "Show every layer, or fold them again" : "";
      return;
    }
    const [dx, dy] = [now.x - before.x, now.y - before.y];
    if (travelled <= CLICK_SLOP && Math.hypot(dx, dy) <= CLICK_SLOP) return;
    travelled = CLICK_SLOP + 1;
    pointers.set(event.pointerId, now);
    pan(store, dx / pointers.size, dy / pointers.size, pane);
    const other = [...pointers].find(([id]) => id !== event.pointerId)?.[1];
    if (other) {
      const apart = (point: typeof now) => Math.hypot(point.x - other.x, point.y - other.y) || 1;
      zoom(store, apart(now) / apart(before), pane, (now.x + other.x) / 2, (now.y + other.y) / 2);
    }
  });
  on("pointerup", (event) => {
    if (!pointers.delete(event.pointerId) || travelled > CLICK_SLOP || event.button) return;
    const { x, y } = at(event);
    const net = surface.netAt(x, y);
    if (net) selectEdge(store, pane, net);
    else activate(store, pane, surface.targetAt(x, y), event.ctrlKey || event.metaKey || event.shiftKey);
  });
  on("pointercancel", (event) => pointers.delete(event.pointerId));
  on("pointerleave", () => {
    surface.hover.value = undefined;
  });
  on("wheel", (event) => {
    store.touched ||= event.ctrlKey || event.metaKey || ownsWheel();
    const unit = event.deltaMode ? 32 : 1;
    // A pinch on a touchpad arrives as the wheel with Ctrl.
    if (event.ctrlKey || event.metaKey) {
      const { x, y } = at(event);
      zoom(store, Math.exp(-Math.max(-24, Math.min(event.deltaY * unit, 24)) / 100), pane, x, y);
    } else if (ownsWheel()) {
      const sideways = event.shiftKey && !event.deltaX;
      pan(store, -unit * (sideways ? event.deltaY : event.deltaX), sideways ? 0 : -unit * event.deltaY, pane);
    } else {
      onWheelPassed();
      return;
    }
    event.preventDefault();
  });
  on("focus", () => (store.screen.lead = pane));
}
