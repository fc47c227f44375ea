/** The one or two panes of a viewer. They change together: what is open, the pictures and the cameras. */

import { batch, signal } from "@preact/signals";
import type { Folds } from "../scene/folds";
import { spotByKey } from "../scene/picture";
import type { Document } from "../schema/document";
import { bounded, type Camera, fitted, MARGIN, type Size, showing } from "./camera";
import { type Intent, Pane, type Shown } from "./pane";
import { Runner } from "./runner";
import type { Found } from "./search";
import { picturesOf, type Request } from "./showing";
import { across, type Levels, levelsOf, tie } from "./tie";
import type { View } from "./view";

export class Screen {
  readonly busy = signal(true);
  /** How far a long layout has come. NaN if that is not known. */
  readonly progress = signal<number | undefined>(undefined);
  readonly main = new Pane(this.busy);
  readonly side = new Pane(this.busy);
  /** The pane that the user last acted in. The keys work there, and the other pane follows it. */
  lead = this.main;
  /** None while the viewer chooses what to open. */
  folds?: Folds;
  private levels?: Levels;
  private follow?: ReturnType<typeof tie>;
  private turn = 0;
  private pending: Intent = {};
  private sized?: () => void;
  readonly runner = new Runner((done) => {
    this.progress.value = done;
  });

  constructor(private readonly document: Document) {}

  get panes(): Pane[] {
    return this.side.shown.peek() ? [this.main, this.side] : [this.main];
  }

  /** A size that holds either picture. */
  get extent(): Size {
    const most = (side: keyof Size) =>
      Math.max(...this.panes.map((pane) => pane.shown.peek()?.picture[side] ?? 1));
    return { width: most("width"), height: most("height") };
  }

  private get follower(): Pane {
    return this.lead === this.main ? this.side : this.main;
  }

  resize(pane: Pane, size: Size): void {
    batch(() => {
      if (!pane.resize(size)) return;
      if (!pane.moved) pane.open(this.extent);
      this.tie();
    });
    if (this.main.size.peek().width) this.sized?.();
  }

  /** Moves one pane's camera, and the other's with it. */
  look(pane: Pane, camera: Camera): void {
    batch(() => {
      pane.look(camera);
      const other = this.panes.find((each) => each !== pane);
      if (this.follow) other?.look(this.follow(pane.camera.peek(), pane === this.main));
    });
  }

  fitAll(): void {
    const { extent } = this;
    for (const pane of this.panes) {
      const camera = fitted(extent, pane.size.peek());
      const width = pane.shown.peek()?.picture.width ?? 0;
      pane.look({ ...camera, x: camera.x - (extent.width - width) / 2 });
    }
    this.tie();
  }

  /** Gives up what is under way. */
  close(): void {
    this.turn++;
    this.runner.cancel();
    this.sized?.();
  }

  /**
   * A later call takes over from one that is under way, and keeps its intent. `finish` is
   * called as the pictures change, so that all of a view appears at once.
   */
  async refresh(
    view: View,
    wanted: Intent,
    find: Request["find"],
    finish: (found: Found) => void,
  ): Promise<void> {
    this.close();
    const { turn, main, side, document } = this;
    const current = () => turn === this.turn;
    const intent = Object.assign(this.pending, wanted);
    const last = [main.shown.peek(), side.shown.peek()];
    this.busy.value = true;
    const result = await picturesOf(document, view, {
      ...intent,
      last,
      find,
      folds: this.folds,
      run: async (building) => (current() ? this.runner.run(building, current) : undefined),
      room: async () => {
        if (!main.size.peek().width && current()) await new Promise<void>((done) => (this.sized = done));
        const { width, height } = main.size.peek();
        return [width - 2 * MARGIN, height - 2 * MARGIN];
      },
    });
    if (!result) return;
    const [shown, left] = result.panes;
    const same = result.panes.every(({ picture }, i) => picture === last[i]?.picture);
    const levels = left && (same ? this.levels : await levelsOf(document, shown, left));
    if (!current()) return;

    if (result.revealed) this.folds = shown.folds;
    if (!left) this.lead = main;
    this.levels = levels;
    this.pending = {};
    batch(() => {
      const before = this.lead.camera.peek();
      main.shown.value = shown;
      side.shown.value = left;
      for (const [i, pane] of this.panes.entries()) {
        pane.aim(last[i], intent, this.extent);
        if (intent.windows?.[i]) pane.place(intent.windows[i]);
      }
      const stirred = !same || intent.reveal || before !== this.lead.camera.peek();
      if (levels && stirred && !intent.windows?.[1]) this.level(levels, intent.anchor);
      this.tie();
      finish(result.found);
      this.progress.value = undefined;
      this.busy.value = false;
    });
  }

  /** Brings the follower level with the lead: at the `anchor`, at the selection, or else in the middle. */
  private level(levels: Levels, anchor?: string): void {
    const { lead, follower } = this;
    const [from, to] = [lead, follower].map((pane) => {
      const { picture } = pane.shown.peek() as Shown;
      return { picture, spot: anchor ? spotByKey(picture, anchor) : pane.selection };
    });
    if (!lead.moved && !from.spot) {
      for (const pane of this.panes) pane.open(this.extent);
      return;
    }
    const [{ x, y, scale }, own] = [lead.camera.peek(), follower.camera.peek()];
    const size = lead.size.peek();
    const middle = size.height / 2 / scale;
    const paired = from.spot && to.spot && from.spot.y < y + 2 * middle && from.spot.y + from.spot.height > y;
    const at = from.spot && (paired || !to.spot) ? from.spot.y : y + middle;
    const camera = {
      x: own.scale === scale ? own.x : x + (to.picture.width - from.picture.width) / 2,
      y: y - at + (paired && to.spot ? to.spot.y : across(levels, at, lead === this.main)),
      scale,
    };
    if (paired && to.spot && !anchor && scale >= 0.5) camera.x = showing(camera, to.spot, size).x;
    lead.moved = follower.moved = true;
    follower.camera.value = bounded(camera, to.picture, size);
    if (follower.shift) follower.shift.y += camera.y - own.y;
  }

  private tie(): void {
    const { levels, main, side } = this;
    this.follow = levels && tie(levels, main.camera.peek(), side.camera.peek(), main.size.peek().height);
  }
}
