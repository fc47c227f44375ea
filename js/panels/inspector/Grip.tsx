/** The inspector's left edge. A drag or the arrow keys move it, and a double click puts it back. */

import type { Store } from "../../state/store";

/** The least width of the inspector in pixels, and its greatest share of the viewer. */
export const [NARROWEST, WIDEST] = [240, 0.7];
const STEP = 24;

export function Grip({ store }: { store: Store }) {
  const resize = (grip: Element, widthFor: (panel: DOMRect) => number) => {
    const panel = grip.parentElement as HTMLElement;
    const most = (panel.parentElement as HTMLElement).clientWidth * WIDEST;
    const width = widthFor(panel.getBoundingClientRect());
    store.inspector.value = Math.round(Math.max(NARROWEST, Math.min(width, most)));
  };
  return (
    <hr
      class="grip"
      tabIndex={0}
      aria-label="Resize the inspector"
      aria-orientation="vertical"
      aria-valuenow={store.inspector.value}
      onPointerDown={(e) => {
        e.preventDefault();
        e.currentTarget.setPointerCapture(e.pointerId);
      }}
      onPointerMove={(e) =>
        e.currentTarget.hasPointerCapture(e.pointerId) &&
        resize(e.currentTarget, ({ right }) => right - e.clientX)
      }
      onKeyDown={(e) => {
        const by = { ArrowLeft: STEP, ArrowRight: -STEP }[e.key];
        if (by) resize(e.currentTarget, ({ width }) => width + by);
      }}
      onDblClick={() => (store.inspector.value = undefined)}
    />
  );
}
