/** The anywidget module. In JupyterLab our own renderer draws, and this only offers the model. */

import { readArchive } from "../schema/archive";
import { Store } from "../state/store";
import { fromOptions } from "../state/view";
import {
  cell,
  connect,
  latestArchive,
  type Model,
  optionsOf,
  REGISTERED,
  registry,
  shared,
  tell,
} from "./kernel";
import { listenEvenIfLate } from "./late";
import { fail, mount } from "./mount";

export function widget(bundle: unknown) {
  function initialize({ model }: { model: Model }): () => void {
    const id = model.get("_id");
    // A host whose models are not Jupyter's has no such limit.
    listenEvenIfLate(model).catch(() => {});
    registry().set(id, model);
    dispatchEvent(new Event(REGISTERED));
    return () => {
      registry().delete(id);
      dispatchEvent(new Event(REGISTERED));
    };
  }

  function render({ model, el }: { model: Model; el: HTMLElement }): () => void {
    const { host, log } = cell(el, model.get("_options"));
    const endings: (() => void)[] = [];
    const start = () => {
      model.off("change:_archive", start);
      try {
        // The extension can store the viewer in the notebook, and gives it JupyterLab's commands.
        if (shared.fxvizDraw) return void endings.push(shared.fxvizDraw(model, el));
        const first = readArchive(model.get("_archive"));
        const archive = latestArchive(model, first);
        const store = new Store(archive, fromOptions(optionsOf(model), archive.manifest));
        endings.push(connect(model, store, first, log), mount(host, store, false, bundle));
      } catch (error) {
        fail(host, error);
      }
    };
    // The kernel held the document back, expecting our renderer to find it in the cell's output.
    if (model.get("_archive")?.byteLength) start();
    else model.on("change:_archive", start);
    if (!model.get("_archive")?.byteLength) tell(() => model.send({ type: "archive" }));
    return () => {
      model.off("change:_archive", start);
      for (const end of endings) end();
      host.remove();
      log.remove();
    };
  }

  return { initialize, render };
}
