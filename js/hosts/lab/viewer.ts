/** A viewer in a notebook, which writes its view, its picture and its later results into its output. */

import { effect } from "@preact/signals";
import { sheetOf } from "../../draw/sheet";
import { toSvg } from "../../draw/svg";
import { themeFor } from "../../draw/theme";
import { toBase64, writeArchive } from "../../schema/archive";
import { Fields } from "../../state/fields";
import { highlighted } from "../../state/highlights";
import type { Store } from "../../state/store";
import { onClosed, whileLive } from "../kernel";
import type { CellOutput } from "../messages";
import { OutputViewer } from "../output";
import { enlist } from "./commands";
import { type Forms, MIME, SVG } from "./forms";
import { ownerOf, type Saver, savers } from "./notebooks";
import type { Lab } from "./packages";
import { openSource } from "./source";

/** Clicks and results come in bursts, and the kernel itself rewrites an output at the end of a cell. */
export const SETTLE_MS = 300;
/** The height at which `fxviz/views/output.py` cuts off its picture too. */
const PICTURE_HEIGHT = 900;

export class NotebookViewer implements Saver {
  private readonly viewer: OutputViewer;
  private readonly endings: (() => void)[] = [];
  private timer?: number;
  /** The view that the record stands for. It is known once that has been drawn. */
  private kept?: string;
  /** Whether the kernel has rewritten the output, perhaps with an older view. */
  private overwritten = false;

  /**
   * `write` is given the output's new forms, or nothing once the user has closed the viewer. `joined` is
   * called when the viewer has a kernel.
   */
  constructor(
    lab: Lab,
    readonly node: HTMLElement,
    record: CellOutput,
    private picture: string | undefined,
    private readonly write: (forms?: Forms) => void,
    joined: () => void,
  ) {
    this.viewer = new OutputViewer(node, record, lab.bundle);
    const { store, host } = this.viewer;
    if (!store) return;
    store.openSource = (frame) => {
      const notebook = ownerOf(node)?.notebook;
      openSource(lab, frame, notebook?.context.path ?? "", notebook);
    };
    const keepSoon = () => this.keepSoon();
    const { screen, manifest, query, cone, tab } = store;
    savers.viewers.add(this);
    this.endings.push(
      enlist(lab, host, store),
      effect(() => {
        for (const part of [manifest, query, cone, tab]) part.value;
        if (!screen.busy.value) this.kept ??= store.fragment;
        keepSoon();
      }),
      whileLive(record.id, (model) => {
        const timer = setTimeout(joined);
        model.on("change:_log", keepSoon);
        // A kernel's end leaves the picture, but closing the viewer does not.
        const stopHearing = onClosed(model, () => {
          this.close();
          write();
        });
        return () => {
          clearTimeout(timer);
          model.off("change:_log", keepSoon);
          stopHearing();
        };
      }),
    );
  }

  get forms(): Forms {
    return { [MIME]: this.viewer.record, [SVG]: this.picture };
  }

  /** Takes in a newer output of the same viewer. Says whether it was one. */
  take(record: CellOutput, picture: string | undefined): boolean {
    const old = this.viewer.record;
    if (!this.viewer.take(record)) return false;
    this.overwritten ||= record.archive !== old.archive || picture !== this.picture;
    this.picture = picture;
    this.keepSoon();
    return true;
  }

  beforeSave(): void {
    this.keep(true);
  }

  close(): void {
    savers.viewers.delete(this);
    for (const end of this.endings.splice(0)) end();
    clearTimeout(this.timer);
    this.viewer.close();
  }

  private keepSoon(): void {
    clearTimeout(this.timer);
    this.timer = setTimeout(() => this.keep(false), SETTLE_MS);
  }

  /** A write marks the notebook as changed, so one for the camera alone waits until it is `saving`. */
  private keep(saving: boolean): void {
    clearTimeout(this.timer);
    const { viewer } = this;
    const { record, store, log } = viewer as Required<OutputViewer>;
    const { archive } = store.document;
    const changes: Partial<CellOutput> = {};
    // The kernel cannot rewrite an output after the page was reloaded, so the page does it too.
    if (JSON.stringify(archive.manifest) !== JSON.stringify(viewer.stored.manifest)) {
      viewer.stored = archive;
      changes.archive = toBase64(writeArchive(archive));
      changes.note = viewer.model?.get("_note") ?? record.note;
    }
    if (log.textContent !== (record.log ?? "")) changes.log = log.textContent ?? "";
    const isDrawn = !store.screen.busy.peek() && !store.error.peek();
    if (isDrawn && this.hasMoved(store, saving)) {
      const { stage, selected } = store.view.peek();
      this.kept = store.fragment;
      this.overwritten = false;
      const { name } = archive.manifest.graphs[stage];
      changes.options = { ...record.options, stage: name, selected, fragment: this.kept };
    }
    const redraws = isDrawn && (changes.options || changes.archive || (saving && !this.picture));
    if (redraws) this.picture = pictureOf(store);
    if (!redraws && !Object.keys(changes).length) return;
    viewer.noteRecord({ ...record, ...changes });
    this.write(this.forms);
  }

  private hasMoved(store: Store, withCamera: boolean): boolean {
    const { options } = this.viewer.record;
    const { stage, selected, leads } = store.view.peek();
    const { name } = store.manifest.peek().graphs[stage];
    const [now, then] = [store.fragment, this.kept].map((fragment) => {
      const fields = new Fields(fragment);
      if (!withCamera) fields.delete("camera");
      return String(fields);
    });
    // Python may have moved on before the first picture was drawn.
    const wasMoved =
      name !== (options.stage ?? name) || (!leads && String(selected) !== String(options.selected ?? []));
    return this.overwritten || wasMoved || now !== then;
  }
}

function pictureOf({ screen, current, cone, query }: Store): string {
  const shown = screen.panes.flatMap((pane) => pane.shown.peek() ?? []);
  const panes = highlighted(shown, current.peek(), cone.peek());
  return toSvg(sheetOf(panes, themeFor(false), query.peek(), PICTURE_HEIGHT));
}
