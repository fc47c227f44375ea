/** The anywidget module. `fxviz/views/widget.py` is its other half. */

import { readArchive } from "../schema/archive";
import { Store } from "../state/store";
import { fromOptions, type Options } from "../state/view";
import { fail, mount } from "./mount";

interface Traits {
  graph: string;
  selected: string[];
  _archive: DataView;
  _update: DataView;
  _options: Options;
  _fragment: string;
  _log: string;
}

interface Model {
  get<K extends keyof Traits>(name: K): Traits[K];
  set<K extends keyof Traits>(name: K, value: Traits[K]): void;
  save_changes(): void;
  send(message: unknown): void;
  on(event: string, listener: () => void): void;
  off(event: string, listener: () => void): void;
}

const HEIGHT = 680;

function connect(model: Model, host: HTMLElement, log: HTMLElement): () => void {
  const first = readArchive(model.get("_archive"));
  const latest = () => (model.get("_update")?.byteLength ? readArchive(model.get("_update"), first) : first);
  const archive = latest();
  const options = {
    ...model.get("_options"),
    stage: model.get("graph"),
    selected: model.get("selected"),
    fragment: model.get("_fragment"),
  };
  const store = new Store(archive, fromOptions(options, archive.manifest));

  let sending = false;
  store.onChange = () => {
    const { stage, selected } = store.view.peek();
    sending = true;
    try {
      model.set("graph", archive.manifest.graphs[stage].name);
      model.set("selected", selected);
      model.set("_fragment", store.fragment);
      model.save_changes();
    } catch {
      // With no kernel there is nobody to tell, and the viewer works all the same.
    } finally {
      sending = false;
    }
  };
  store.onMissing = (stage) => {
    try {
      model.send({ wanted: stage });
    } catch {
      // The viewer says in a moment that there is no kernel.
    }
  };
  const follow = () => {
    const stage = archive.manifest.graphs.findIndex(({ name }) => name === model.get("graph"));
    const [view, selected] = [store.view.peek(), model.get("selected")];
    if (sending || (stage === view.stage && String(selected) === String(view.selected))) return;
    if (selected.length && store.tab.peek() === "Summary") store.tab.value = "Node";
    store.apply({ stage, selected, focus: undefined }, { reveal: true });
  };
  const showLog = () => {
    log.textContent = model.get("_log");
    log.hidden = !log.textContent;
  };
  const listeners = Object.entries({
    "change:graph": follow,
    "change:selected": follow,
    "change:_update": () => store.replaceArchive(latest()),
    "change:_log": showLog,
  });
  for (const [event, listener] of listeners) model.on(event, listener);
  showLog();
  const unmount = mount(host, store, false);
  return () => {
    for (const [event, listener] of listeners) model.off(event, listener);
    unmount();
  };
}

function render({ model, el }: { model: Model; el: HTMLElement }): () => void {
  const [host, log] = [document.createElement("div"), document.createElement("pre")];
  host.dataset.fxvizState = "loading";
  host.style.cssText = `width:100%;height:${model.get("_options").height ?? HEIGHT}px`;
  log.style.cssText = "margin:6px 0;max-height:20em;overflow:auto";
  el.style.width = "100%";
  el.append(host, log);
  let disconnect = () => {};
  try {
    disconnect = connect(model, host, log);
  } catch (error) {
    fail(host, error);
  }
  return () => {
    disconnect();
    host.remove();
    log.remove();
  };
}

export default { render };
