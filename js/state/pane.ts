/** One stage on one canvas: what is open in it, its picture, and its camera. */

import { batch, signal } from "@preact/signals";
import { OpSet } from "../draw/sight";
import { type Folds, revealed } from "../scene/folds";
import { openingView } from "../scene/opening";
import { allSpots, type Frame, type Rect, readingOrder, spotByKey, spotOf } from "../scene/picture";
import type { Document } from "../schema/document";
import { bounded, type Camera, fitted, MARGIN, type Size, showing } from "./camera";
import { Runner } from "./runner";
import { type Staged, stageOf } from "./staging";
import type { View } from "./view";

export interface Shown extends Staged {
  folds: Folds;
  picture: Frame;
  nodes: number[];
  selected: OpSet;
}

/** What the camera is to do once the new picture is there. */
export interface Intent {
  /** Keep this box still, and let the rest move. */
  anchor?: string;
  /** The point of it that stays: 0 for its left side and 1 for its right. */
  along?: number;
  /** Open the groups round the selection, and bring it into view. */
  reveal?: boolean;
  fit?: boolean;
}

export class Pane {
  readonly shown = signal<Shown | undefined>(undefined);
  readonly camera = signal<Camera>({ x: 0, y: 0, scale: 1 });
  readonly size = signal<Size>({ width: 0, height: 0 });
  readonly busy = signal(true);
  /** How far a long layout has come. NaN if that is not known. */
  readonly progress = signal<number | undefined>(undefined);
  /** The key of the box that the keyboard is on. */
  readonly cursor = signal<string | undefined>(undefined);
  /** How far the picture's origin moved to keep a box still. The canvas animates from there. */
  shift?: { x: number; y: number };
  /** None while the viewer chooses what to open. */
  folds?: Folds;
  /** Whether the user has placed the camera. Until then it fits each new picture. */
  moved = false;
  private turn = 0;
  private pending: Intent = {};
  private sized?: () => void;
  private readonly runner = new Runner((done) => {
    this.progress.value = done;
  });

  constructor(private readonly document: Document) {}

  resize(size: Size): void {
    const old = this.size.peek();
    // A notebook sizes a cell to nothing while it is off the screen.
    if (!size.width || !size.height || (size.width === old.width && size.height === old.height)) return;
    batch(() => {
      this.size.value = size;
      const shown = this.shown.peek();
      const camera = this.camera.peek();
      if (shown && !this.moved) this.camera.value = this.opening(shown);
      else this.camera.value = { ...camera, x: camera.x - (size.width - old.width) / 2 / camera.scale };
    });
    this.sized?.();
  }

  look(camera: Camera): void {
    const shown = this.shown.peek();
    this.moved = true;
    if (shown) this.camera.value = bounded(camera, shown.picture, this.size.peek());
  }

  close(): void {
    this.turn++;
    this.runner.cancel();
    this.sized?.();
  }

  /** A later call takes over from one that is under way, and keeps its intent. */
  async refresh(stage: number, view: View, wanted: Intent): Promise<void> {
    this.close();
    const { turn } = this;
    const current = () => turn === this.turn;
    const intent = Object.assign(this.pending, wanted);
    this.busy.value = true;
    const last = this.shown.peek();
    const staged = await stageOf(this.document, stage, view, last);
    const source = view.selected.length ? await this.document.graph(view.stage) : undefined;
    const nodes = await this.document.follow(
      view.selected.flatMap((id) => source?.find(id) ?? []),
      view.stage,
      stage,
    );
    if (!this.size.peek().width && current()) await new Promise<void>((resolve) => (this.sized = resolve));
    if (!current()) return;

    const { scene } = staged;
    const ops = nodes.map((node) => scene.flow.opOf[scene.flow.hiding.host(node)]).filter((op) => op >= 0);
    let folds = this.folds;
    let picture =
      last?.scene === scene && (!folds || last.folds === folds) && !intent.fit ? last.picture : undefined;
    if (!folds && picture) folds = last?.folds;
    if (!folds) {
      const { width, height } = this.size.peek();
      const opening = await this.runner.run(
        openingView(scene, width - 2 * MARGIN, height - 2 * MARGIN),
        current,
      );
      if (!opening) return;
      ({ folds, picture } = opening);
    }
    const opened = intent.reveal
      ? revealed(
          folds,
          ops.slice(-50).map((op) => scene.tree.around(op)),
        )
      : folds;
    if (opened !== folds) this.folds = opened;
    if (!picture || opened !== folds) picture = await this.runner.run(scene.build(opened), current);
    if (!picture || !current()) return;

    const shown = { ...staged, folds: opened, picture, nodes, selected: new OpSet(new Set(ops)) };
    this.pending = {};
    batch(() => {
      this.camera.value = this.cameraFor(shown, last, intent, ops.at(-1));
      this.shown.value = shown;
      this.progress.value = undefined;
      this.busy.value = false;
    });
  }

  private opening({ picture, scene }: Shown): Camera {
    const [top] = readingOrder(picture);
    const spot = top === undefined ? undefined : spotOf(picture, top);
    const inner = spot?.box.frame && [...allSpots(spot.box.frame, spot)].find(({ box }) => !box.frame);
    const first = inner ?? spot;
    const camera = fitted(picture, this.size.peek(), first ? first.x + first.width / 2 : 0);
    const { graph, hiding, opOf } = scene.flow;
    const op = graph.errors().map((node) => opOf[hiding.host(node)])[0] ?? -1;
    const failed = op < 0 ? undefined : scene.locate(picture, op);
    return failed ? showing(camera, failed, this.size.peek()) : camera;
  }

  private cameraFor(shown: Shown, last: Shown | undefined, intent: Intent, op?: number): Camera {
    const size = this.size.peek();
    const { picture, scene } = shown;
    const target = op === undefined ? undefined : scene.locate(picture, op);
    let camera = this.camera.peek();
    this.shift = undefined;
    if (!last || intent.fit || (!this.moved && !intent.anchor && last.scene !== scene && !target)) {
      this.moved = false;
      camera = this.opening(shown);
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
    if (!intent.reveal || !target) return camera;
    const final = showing(camera, target, size);
    if (final.x !== camera.x || final.y !== camera.y) this.moved = true;
    return final;
  }
}
