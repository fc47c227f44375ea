/** Keeps a canvas painted with a pane's picture, and knows what is under a point of it. */

import { computed, effect, signal } from "@preact/signals";
import { netAt } from "../draw/edges";
import { paint, paintLongEdges } from "../draw/paint";
import { CanvasPen } from "../draw/pen";
import { NAMES, type Sight, type Target } from "../draw/sight";
import type { Frame, Net, Rect } from "../scene/picture";
import { coneIn } from "../state/highlights";
import type { Pane } from "../state/pane";
import type { Store } from "../state/store";

const MOTION_MS = 220;
/** A click this many pixels from an edge is on it. */
const EDGE_REACH = 5;

export class Surface {
  readonly hover = signal<string | undefined>(undefined);
  targets: Target[] = [];
  longEdges = 0;
  private sight?: Sight;
  private picture?: Frame;
  private motion?: { from: Map<string, Rect>; start: number };
  private frame = 0;
  private readonly stop: () => void;

  constructor(
    readonly canvas: HTMLCanvasElement,
    store: Store,
    readonly pane: Pane,
  ) {
    const lit = computed(() => coneIn(pane.shown.value, store.cone.value));
    this.stop = effect(() => {
      const shown = pane.shown.value;
      if (!shown) return;
      const { x, y, scale } = pane.camera.value;
      const { width, height } = pane.size.value;
      this.sight = {
        flow: shown.scene.flow,
        theme: store.theme.value,
        colouring: shown.colouring,
        window: { x, y, width: width / scale, height: height / scale },
        scale,
        selected: shown.selected,
        selectedNodes: shown.nodes,
        edge: shown.edge,
        matches: pane === store.main ? store.matches.value : store.leftMatches.value,
        lit: lit.value,
        hover: this.hover.value,
        cursor: store.cursor.value,
      };
      // A new picture is painted at once, so that "ready" is true as soon as it is said.
      if (shown.picture !== this.picture) this.begin(shown.picture);
      else if (this.ready !== shown) this.draw();
      else this.frame ||= requestAnimationFrame(() => this.draw());
      this.ready = shown;
    });
  }

  private ready?: unknown;

  get moving(): boolean {
    return !!this.motion;
  }

  private begin(picture: Frame): void {
    const { shift } = this.pane;
    this.picture = picture;
    this.motion = undefined;
    if (shift && !matchMedia("(prefers-reduced-motion: reduce)").matches) {
      const from = new Map<string, Rect>();
      for (const { spot } of this.targets)
        from.set(spot.box.key, { ...spot, x: spot.x + shift.x, y: spot.y + shift.y });
      this.motion = { from, start: performance.now() };
    }
    this.draw();
  }

  draw(): void {
    cancelAnimationFrame(this.frame);
    this.frame = 0;
    const shown = this.pane.shown.peek();
    if (!shown || !this.sight) return;
    const time = this.motion ? (performance.now() - this.motion.start) / MOTION_MS : 1;
    if (time >= 1) this.motion = undefined;
    const sight = {
      ...this.sight,
      motion: this.motion && { from: this.motion.from, done: 1 - (1 - time) ** 3 },
    };
    const { width, height } = this.pane.size.peek();
    const pen = prepare(this.canvas, width, height, sight);
    this.targets = paint(pen, sight, shown.picture);
    this.longEdges = paintLongEdges(pen, sight, shown.scene, shown.picture);
    if (this.motion) this.frame = requestAnimationFrame(() => this.draw());
  }

  targetAt(screenX: number, screenY: number): Target | undefined {
    const camera = this.pane.camera.peek();
    const [x, y] = [camera.x + screenX / camera.scale, camera.y + screenY / camera.scale];
    return this.targets.findLast((t) => x >= t.x && x <= t.x + t.width && y >= t.y && y <= t.y + t.height);
  }

  /** The edges under a point, unless a box or a control is there. */
  netAt(screenX: number, screenY: number): Net | undefined {
    const { x, y, scale } = this.pane.camera.peek();
    const target = this.targetAt(screenX, screenY);
    const frame = target ? target.kind === "frame" && target.spot.box.frame : this.picture;
    if (!frame || scale < NAMES) return undefined;
    const [left, top] = [(target?.x ?? 0) + frame.left, (target?.y ?? 0) + frame.top];
    return netAt(frame, x + screenX / scale - left, y + screenY / scale - top, EDGE_REACH / scale);
  }

  close(): void {
    this.stop();
    cancelAnimationFrame(this.frame);
  }
}

/** Sizes a canvas for the screen's density, clears it, and points it at a window. */
export function prepare(canvas: HTMLCanvasElement, width: number, height: number, sight: Sight): CanvasPen {
  const [columns, rows] = [Math.round(width * devicePixelRatio), Math.round(height * devicePixelRatio)];
  if (canvas.width !== columns || canvas.height !== rows)
    Object.assign(canvas, { width: columns, height: rows });
  const context = canvas.getContext("2d") as CanvasRenderingContext2D;
  context.resetTransform();
  context.fillStyle = sight.theme.canvas;
  context.fillRect(0, 0, columns, rows);
  context.scale(devicePixelRatio * (sight.scaleX ?? sight.scale), devicePixelRatio * sight.scale);
  return new CanvasPen(context, sight.window.x, sight.window.y);
}
