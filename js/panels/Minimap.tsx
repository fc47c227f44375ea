/** The whole picture in small, with the window marked on it. It shows only when there is more. */

import { useEffect, useRef } from "preact/hooks";
import { paint } from "../draw/paint";
import type { Pane } from "../state/pane";
import type { Store } from "../state/store";
import { pan } from "./actions";
import { prepare } from "./surface";

const [WIDTH, HEIGHT] = [96, 150];
const LEAST = 44;

export function Minimap({ store, pane }: { store: Store; pane: Pane }) {
  const canvas = useRef<HTMLCanvasElement>(null);
  const [shown, camera, size, theme] = [
    pane.shown.value,
    pane.camera.value,
    pane.size.value,
    store.theme.value,
  ];
  const matches = pane === store.main ? store.matches.value : store.leftMatches.value;
  const picture = shown?.picture ?? { width: 1, height: 1 };
  const window = {
    x: camera.x,
    y: camera.y,
    width: size.width / camera.scale,
    height: size.height / camera.scale,
  };
  const whole =
    window.x <= 1 &&
    window.y <= 1 &&
    window.x + window.width >= picture.width - 1 &&
    window.y + window.height >= picture.height - 1;
  const visible = !!shown && !whole;
  // A very tall or wide picture is squeezed, or it would be a hairline.
  const even = Math.min(WIDTH / picture.width, HEIGHT / picture.height, 0.13);
  const [scaleX, scale] = [picture.width, picture.height].map((length) =>
    Math.min(Math.max(even, LEAST / length), 0.13),
  );
  const [width, height] = [Math.round(picture.width * scaleX), Math.round(picture.height * scale)];

  useEffect(() => {
    if (!canvas.current || !shown) return;
    const { scene, colouring, selected } = shown;
    const all = { x: 0, y: 0, width: picture.width, height: picture.height };
    const sight = { flow: scene.flow, theme, colouring, selected, matches, window: all, scale, scaleX };
    paint(prepare(canvas.current, width, height, sight), sight, shown.picture);
  }, [shown, theme, matches, visible]);
  if (!visible) return null;

  const drag = (event: PointerEvent) => {
    if (!event.buttons) return;
    const element = canvas.current as HTMLCanvasElement;
    element.setPointerCapture(event.pointerId);
    const { left, top } = element.getBoundingClientRect();
    const [x, y] = [(event.clientX - left) / scaleX, (event.clientY - top) / scale];
    pan(
      store,
      (window.x + window.width / 2 - x) * camera.scale,
      (window.y + window.height / 2 - y) * camera.scale,
      pane,
    );
  };
  const span = (start: number, length: number, factor: number, limit: number) => {
    const from = Math.max(0, Math.min(start * factor, limit - 4));
    return [from, Math.max(4, Math.min((start + length) * factor, limit) - from)];
  };
  const [left, across] = span(window.x, window.width, scaleX, width);
  const [top, down] = span(window.y, window.height, scale, height);
  return (
    <div class="over minimap">
      <canvas
        ref={canvas}
        aria-label="Minimap"
        style={{ width, height }}
        onPointerDown={drag}
        onPointerMove={drag}
      />
      <div style={{ left, top, width: across, height: down }} />
    </div>
  );
}
