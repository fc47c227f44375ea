/** A viewer drawn from what a notebook stores. `fxviz/views/output.py` writes that. */

import { type Archive, fromBase64, readArchive } from "../schema/archive";
import { Store } from "../state/store";
import { fromOptions } from "../state/view";
import { cell, connect, type Model, whileLive } from "./kernel";
import type { CellOutput } from "./messages";
import { fail, mount } from "./mount";

const archiveOf = (record: CellOutput, earlier?: Archive) =>
  readArchive(new DataView(fromBase64(record.archive).buffer), earlier);

export class OutputViewer {
  readonly host: HTMLElement;
  readonly log: HTMLElement;
  /** There is none if the record is damaged. */
  store?: Store;
  /** The record's archive. */
  stored!: Archive;
  /** The widget, while it has a kernel. */
  model?: Model;
  private readonly note = document.createElement("p");
  private readonly endings: (() => void)[] = [];
  /** Whether the user has changed the view with no kernel to tell. */
  private ahead = false;

  constructor(
    private readonly parent: HTMLElement,
    public record: CellOutput,
    bundle: unknown,
  ) {
    parent.replaceChildren();
    const { host, log } = cell(parent, record.options ?? {});
    [this.host, this.log] = [host, log];
    log.textContent = record.log ?? "";
    log.hidden = !record.log;
    this.note.role = "note";
    this.note.style.cssText = "margin:6px 0;font:12px sans-serif;color:var(--jp-ui-font-color2)";
    host.after(this.note);
    this.noteRecord(record);
    try {
      this.stored = archiveOf(record);
      const store = new Store(this.stored, fromOptions(record.options, this.stored.manifest));
      store.onChange = () => (this.ahead = true);
      this.endings.push(
        mount(host, store, false, bundle),
        whileLive(record.id, (model) => this.join(model, store)),
      );
      this.store = store;
    } catch (error) {
      fail(host, error);
    }
  }

  /** Takes in a newer record of the same viewer. Says whether it was one. */
  take(record: CellOutput): boolean {
    const { store, record: old } = this;
    if (!store || record.id !== old.id) return false;
    if (record.archive !== old.archive) {
      this.stored = archiveOf(record, this.stored);
      if (!this.model) store.replaceArchive(this.stored);
    }
    // A widget tells of Python's changes itself, but it may not have loaded yet.
    if (!this.model && !this.ahead && JSON.stringify(record.options) !== JSON.stringify(old.options))
      store.restore(fromOptions(record.options, this.stored.manifest));
    this.noteRecord(record);
    return true;
  }

  /** Notes a record that describes what is on show already. */
  noteRecord(record: CellOutput): void {
    this.record = record;
    this.note.textContent = record.note ?? "";
    this.note.hidden = !record.note;
  }

  close(): void {
    for (const end of this.endings.splice(0).reverse()) end();
    this.parent.replaceChildren();
  }

  private join(model: Model, store: Store): () => void {
    const part = connect(model, store, this.stored, this.log, this.ahead);
    this.model = model;
    return () => {
      this.model = undefined;
      store.onChange = () => (this.ahead = true);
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
