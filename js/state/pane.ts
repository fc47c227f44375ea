/** One stage on one canvas: its picture, and its camera. */

import { type Signal, signal } from "@preact/signals";
import type { OpSet } from "../draw/sight";
import type { Folds } from "../scene/folds";
import {
  allSpots,
  CHIP_GAP,
  type Frame,
  type Rect,
  readingOrder,
  type Spot,
  spotByKey,
  spotOf,
} from "../scene/picture";
import { bounded, type Camera, centred, fitted, type Size, showing, type Window } from "./camera";
import type { Staged } from "./staging";

export interface Shown extends Staged {
  folds: Folds;
  picture: Frame;
  nodes: number[];
  selected: OpSet;
  /** The values of the selected edge. */
  edge?: Set<number>;
  /** The views that have boxes because a search found them, or because the other pane changes them. */
  unfolded: number[];
}

/** What the camera is to do once the new picture is there. */
export interface Intent {
  /** Keep this box still, and let the rest move. */
  anchor?: string;
  /** The point of it that stays: 0 for its left side and 1 for its right. */
  along?: number;
  /** Open the groups round the selection, and bring it into view. */
  reveal?: boolean;
  /** Put the selection in the middle, even if it is in view. */
  centre?: boolean;
  fit?: boolean;
  /** Put each camera back where it once was. */
  windows?: Window[];
}

export class Pane {
  readonly shown = signal<Shown | undefined>(undefined);
  readonly camera = signal<Camera>({ x: 0, y: 0, scale: 1 });
  readonly size = signal<Size>({ width: 0, height: 0 });
  /** How far the picture's origin moved to keep a box still. The canvas animates from there. */
  shift?: { x: number; y: number };
  /** Whether the user has placed the camera. Until then it fits each new picture. */
  moved = false;

  constructor(readonly busy: Signal<boolean>) {}

  /** The box of the op that was selected last. */
  get selection(): Spot | undefined {
    const shown = this.shown.peek();
    const op = [...(shown?.selected.ops ?? [])].at(-1);
    return op === undefined ? undefined : shown?.scene.locate(shown.picture, op);
  }

  /** Keeps the middle of the top edge still. Says whether the size was a new one. */
  resize(size: Size): boolean {
    const [old, camera] = [this.size.peek(), this.camera.peek()];
    // A notebook sizes a cell to nothing while it is off the screen.
    if (!size.width || !size.height || (size.width === old.width && size.height === old.height)) return false;
    this.size.value = size;
    this.camera.value = { ...camera, x: camera.x - (size.width - old.width) / 2 / camera.scale };
    return true;
  }

  look(camera: Camera): void {
    const shown = this.shown.peek();
    this.moved = true;
    if (shown) this.camera.value = bounded(camera, shown.picture, this.size.peek());
  }

  /** Shows what a pane of any size once showed. A selection that was in sight there is so here. */
  place(window: Window): void {
    const [size, spot] = [this.size.peek(), this.selection];
    const { y, scale } = window;
    const camera = { x: window.x - (size.width - window.width) / 2 / scale, y, scale };
    const sees = (from: Window, box: Rect) =>
      box.x < from.x + from.width / scale && box.x + box.width > from.x && box.y < y + from.height / scale;
    const lost = spot && sees(window, spot) && !sees({ ...camera, ...size }, spot);
    this.look(lost ? showing(camera, spot, size) : camera);
  }

  /** Goes to the top of the picture, at a scale that suits one as large as `extent`. */
  open(extent: Size): void {
    const shown = this.shown.peek();
    if (!shown) return;
    const { picture, scene } = shown;
    const [top] = readingOrder(picture);
    const spot = top === undefined ? undefined : spotOf(picture, top);
    const inner = spot?.box.frame && [...allSpots(spot.box.frame, spot)].find(({ box }) => !box.frame);
    const first = inner ?? spot;
    const spare = (extent.width - picture.width) / 2;
    const camera = fitted(extent, this.size.peek(), spare + (first ? first.x + first.width / 2 : 0));
    camera.x -= spare;
    const { graph, hiding, opOf } = scene.flow;
    const op = graph.errors().map((node) => opOf[hiding.host(node)])[0] ?? -1;
    const failed = op < 0 ? undefined : scene.locate(picture, op);
    this.moved = false;
    this.camera.value = failed ? showing(camera, failed, this.size.peek()) : camera;
  }

  /** Moves the camera for a new picture, which has taken the place of `last`. */
  aim(last: Shown | undefined, intent: Intent, extent: Size): void {
    const [shown, size, target] = [this.shown.peek() as Shown, this.size.peek(), this.selection];
    const { picture, scene } = shown;
    let camera = this.camera.peek();
    this.shift = undefined;
    if (!last || intent.fit || (!this.moved && !intent.anchor && last.scene !== scene && !target)) {
      this.open(extent);
      camera = this.camera.peek();
    } else if (last.picture !== picture) {
      const lastOp =
        last.stage === shown.stage && last.scene === scene ? undefined : [...last.selected.ops].at(-1);
      const ends = intent.anchor
        ? [spotByKey(last.picture, intent.anchor), spotByKey(picture, intent.anchor)]
        : [lastOp === undefined ? undefined : last.scene.locate(last.picture, lastOp), target];
      const whole = (frame: Frame): Rect => ({ x: 0, y: 0, width: frame.width, height: frame.height });
      const [before, after] = ends[0] && ends[1] ? [ends[0], ends[1]] : [whole(last.picture), whole(picture)];
      const along = intent.along ?? 0.5;
      const shift = {
        x: after.x + after.width * along - before.x - before.width * along,
        y: after.y - before.y,
      };
      camera = bounded({ ...camera, x: camera.x + shift.x, y: camera.y + shift.y }, picture, size);
      if (last.scene === scene) this.shift = shift;
      this.moved = true;
    }
    const width = target?.box.chips.reduce((sum, chip) => sum + CHIP_GAP + chip.width, target.width) ?? 0;
    let final = camera;
    if (intent.reveal && target)
      final = intent.centre ? centred(camera, target, size) : showing(camera, { ...target, width }, size);
    if (final.x !== camera.x || final.y !== camera.y) this.moved = true;
    this.camera.value = final;
  }
}
