/** A viewer drawn from what a notebook stores. `fxviz/views/output.py` writes that. */

import { type Archive, fromBase64, readArchive, toBase64, writeArchive } from "../schema/archive";
import { Store } from "../state/store";
import { fromOptions } from "../state/view";
import { cell, connect, latestArchive, type Model, whileLive } from "./kernel";
import type { CellOutput, Protocol } from "./messages";
import { fail, mount } from "./mount";

/** Results often come in bursts, and the kernel itself rewrites an output at the end of a cell. */
const SETTLE_MS = 100;

const archiveOf = (record: CellOutput, earlier?: Archive) =>
  readArchive(new DataView(fromBase64(record.archive).buffer), earlier);

export class OutputViewer {
  private readonly note = document.createElement("p");
  private readonly endings: (() => void)[] = [];
  private store?: Store;
  private stored!: Archive;
  private live = false;
  /** Whether the user has changed the view with no kernel to tell. */
  private ahead = false;

  /** `rewrite` stores a newer record in the notebook. */
  constructor(
    private readonly parent: HTMLElement,
    private record: CellOutput,
    bundle: unknown,
    private readonly rewrite?: (record: CellOutput) => void,
  ) {
    parent.replaceChildren();
    const { host, log } = cell(parent, record.options ?? {});
    this.note.role = "note";
    this.note.style.cssText = "margin:6px 0;font:12px sans-serif;color:var(--jp-ui-font-color2)";
    host.after(this.note);
    this.showNote();
    try {
      this.stored = archiveOf(record);
      const store = new Store(this.stored, fromOptions(record.options, this.stored.manifest));
      store.onChange = () => (this.ahead = true);
      this.endings.push(
        mount(host, store, false, bundle),
        whileLive(record.id, (model) => this.join(model, store, log)),
      );
      this.store = store;
    } catch (error) {
      fail(host, error);
    }
  }

  /** Takes in a newer record of the same viewer, and keeps the view. Says whether it was one. */
  take(record: CellOutput): boolean {
    if (!this.store || record.id !== this.record.id) return false;
    if (record.archive !== this.record.archive) {
      this.stored = archiveOf(record, this.stored);
      if (!this.live) this.store.replaceArchive(this.stored);
    }
    this.record = record;
    this.showNote();
    return true;
  }

  close(): void {
    for (const end of this.endings.splice(0).reverse()) end();
    this.parent.replaceChildren();
  }

  private showNote(): void {
    this.note.textContent = this.record.note ?? "";
    this.note.hidden = !this.record.note;
  }

  private join(model: Model, store: Store, log: HTMLElement): () => void {
    const first = this.stored;
    const part = connect(model, store, first, log, this.ahead);
    // The kernel cannot rewrite an output after the page was reloaded, so the page does it too.
    const keep = () => {
      const latest = latestArchive(model, first);
      if (latest === first || JSON.stringify(latest.manifest) === JSON.stringify(this.stored.manifest))
        return;
      this.rewrite?.({ ...this.record, archive: toBase64(writeArchive(latest)), note: model.get("_note") });
    };
    let timer = setTimeout(keep);
    const keepSoon = () => {
      clearTimeout(timer);
      timer = setTimeout(keep, SETTLE_MS);
    };
    // A kernel's end leaves the picture, but closing the viewer does not.
    const hear = (reply: Protocol["reply"]) => reply.type === "everything" || this.close();
    model.on("change:_update", keepSoon);
    model.on("msg:custom", hear);
    this.live = true;
    return () => {
      this.live = false;
      clearTimeout(timer);
      model.off("change:_update", keepSoon);
      model.off("msg:custom", hear);
      part();
    };
  }
}

/** In a notebook that became a web page, puts a viewer in the place of each still picture. */
export function embedded(bundle: unknown): void {
  for (const element of document.querySelectorAll<HTMLElement>("[data-fxviz-output]")) {
    const record = JSON.parse(element.dataset.fxvizOutput as string);
    delete element.dataset.fxvizOutput;
    new OutputViewer(element, record, bundle);
  }
}
