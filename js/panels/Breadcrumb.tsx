/** The open groups round the selection, or else round the middle of the view. */

import { useComputed } from "@preact/signals";
import { useMemo } from "preact/hooks";
import { type Frame, type Spot, spotOf } from "../scene/picture";
import { fitted } from "../state/camera";
import type { Store } from "../state/store";
import { fitAll, focusOn } from "./actions";

const MOST_BOXES = 400;

function framesAt(frame: Frame, x: number, y: number, parent?: Spot): Spot | undefined {
  for (let index = 0; index < Math.min(frame.boxes.length, MOST_BOXES); index++) {
    const inner = frame.boxes[index].frame;
    const spot = inner && spotOf(frame, index, parent);
    if (inner && spot && x > spot.x && x < spot.x + spot.width && y > spot.y && y < spot.y + spot.height)
      return framesAt(inner, x, y, spot);
  }
  return parent;
}

function innermost({ main }: Store): Spot | undefined {
  const shown = main.shown.value;
  if (!shown) return undefined;
  const op = [...shown.selected.ops].at(-1);
  if (op !== undefined) {
    const spot = shown.scene.locate(shown.picture, op);
    return spot?.box.frame ? spot : spot?.parent;
  }
  const [{ x, y, scale }, { width, height }] = [main.camera.value, main.size.value];
  if (shown.picture.height * scale <= height && y <= 0) return undefined;
  return framesAt(shown.picture, x + width / 2 / scale, y + height / 2 / scale);
}

export function Breadcrumb({ store }: { store: Store }) {
  const { main } = store;
  // Panning renders this again only when it comes into another group.
  const frame = useComputed(() => innermost(store)?.box.frame).value;
  const spots = useMemo(() => {
    const path: Spot[] = [];
    for (let spot = innermost(store); spot; spot = spot.parent) path.unshift(spot);
    return path;
  }, [frame, store]);
  const { graphs, title } = store.manifest.value;
  const { focus } = store.view.value;
  const go = (spot: Spot) => {
    const camera = fitted(spot, main.size.peek(), spot.width / 2);
    store.screen.look(main, { ...camera, x: camera.x + spot.x, y: camera.y + spot.y - 24 });
  };
  const name = ({ box }: Spot) => box.frame?.group.layers[box.frame.layer ?? -1]?.title ?? box.face.title;
  return (
    <>
      {spots.length > 0 && (
        <nav class="crumbs" aria-label="Breadcrumb">
          <button type="button" onClick={() => fitAll(store)}>
            {(graphs.length === 1 && title) || graphs[store.view.value.stage].name}
          </button>
          {spots.map((spot) => (
            <button type="button" key={spot.box.key} onClick={() => go(spot)}>
              {name(spot)}
            </button>
          ))}
        </nav>
      )}
      {focus && (
        <div class="crumbs focus">
          <label>
            {focus.ids === "changes" ? "Changes, and within" : "Within"}
            <input
              type="number"
              min={0}
              max={99}
              value={focus.steps}
              aria-label="Steps"
              onInput={(e) =>
                focusOn(store, focus.ids, Math.max(Math.round(e.currentTarget.valueAsNumber) || 0, 0))
              }
            />
            steps
          </label>
          <button type="button" class="link" onClick={() => focusOn(store, undefined)}>
            Show all
          </button>
        </div>
      )}
    </>
  );
}
