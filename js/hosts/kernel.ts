/** Keeps a viewer and its Python half in step. `fxviz/views/widget.py` is that half. */

import type { Widget } from "@lumino/widgets";
import { type Archive, readArchive } from "../schema/archive";
import type { Store } from "../state/store";
import type { Options } from "../state/view";
import type { Protocol, Traits } from "./messages";

type Listener = (reply: Protocol["reply"], buffers: DataView[]) => void;

/** What we use of `WidgetModel` in `@jupyter-widgets/base`, which anywidget's model stands in for. */
export interface JupyterModel {
  get(name: "layout"): JupyterModel;
  get(name: "outputs"): unknown[];
  on(event: string, listener: () => void): void;
  off(event: string, listener: () => void): void;
  _handle_comm_msg(message: unknown): Promise<void>;
  _handle_comm_closed(): void;
  comm?: {
    on_msg(handler: (message: unknown) => void): void;
    send(data: unknown): void;
    jsServicesComm?: { isDisposed: boolean };
  };
  widget_manager: {
    get_model(id: string): Promise<JupyterModel> | undefined;
    create_view(model: JupyterModel): Promise<JupyterView>;
  };
}

/** ipywidgets 7 has only `pWidget`. */
export interface JupyterView {
  luminoWidget?: Widget;
  pWidget: Widget;
  remove(): void;
}

export interface Model {
  get<K extends keyof Traits>(name: K): Traits[K];
  set<K extends keyof Traits>(name: K, value: Traits[K]): void;
  save_changes(): void;
  send(request: Protocol["request"]): void;
  on(event: string, listener: Listener): void;
  off(event: string, listener: Listener): void;
  widget_manager?: JupyterModel["widget_manager"];
}

/** Each widget's module is a copy of its own, so they and the extension meet on the page itself. */
export const shared = globalThis as {
  fxvizModels?: Map<string, Model>;
  /** Has the extension draw a widget, and returns the function that takes it out again. */
  fxvizDraw?: (model: Model, element: HTMLElement) => () => void;
};

export function registry(): Map<string, Model> {
  shared.fxvizModels ??= new Map();
  return shared.fxvizModels;
}

export const REGISTERED = "fxviz-model";

/** Calls `join` whenever the widget with this id appears. What that returns is called when it goes. */
export function whileLive(id: string, join: (model: Model) => () => void): () => void {
  let model: Model | undefined;
  let part: (() => void) | undefined;
  const check = () => {
    if (registry().get(id) === model) return;
    part?.();
    model = registry().get(id);
    part = model && join(model);
  };
  addEventListener(REGISTERED, check);
  check();
  return () => {
    removeEventListener(REGISTERED, check);
    part?.();
  };
}

/** Calls `closed` when the user closes the viewer from Python. Returns the function that stops listening. */
export function onClosed(model: Model, closed: () => void): () => void {
  const hear: Listener = (reply) => reply.type === "closed" && closed();
  model.on("msg:custom", hear);
  return () => model.off("msg:custom", hear);
}

const HEIGHT = 680;

/** Adds the viewer's host element, and the place where callbacks' output may go. */
export function cell(parent: HTMLElement, options: Options): { host: HTMLElement; log: HTMLElement } {
  const [host, log] = [document.createElement("div"), document.createElement("pre")];
  host.dataset.fxvizState = "loading";
  Object.assign(host.style, { width: "100%", height: `${Number(options.height ?? HEIGHT)}px` });
  log.style.cssText = "margin:6px 0;max-height:20em;overflow:auto";
  log.hidden = true;
  parent.style.width ||= "100%";
  parent.append(host, log);
  return { host, log };
}

export function optionsOf(model: Model): Options {
  return {
    ...model.get("_options"),
    stage: model.get("graph"),
    selected: model.get("selected"),
    fragment: model.get("_fragment"),
  };
}

export function latestArchive(model: Model, first: Archive): Archive {
  return model.get("_update")?.byteLength ? readArchive(model.get("_update"), first) : first;
}

/** With no kernel there is nobody to tell, and the viewer works all the same. */
export function tell(message: () => void): void {
  try {
    message();
  } catch {}
}

/** Returns the function that parts them again. With `ahead`, the user has already changed the view. */
export function connect(
  model: Model,
  store: Store,
  first: Archive,
  log: HTMLElement,
  ahead = false,
): () => void {
  const { graphs } = first.manifest;
  let sending = false;
  store.onChange = () => {
    const { stage, selected } = store.view.peek();
    sending = true;
    tell(() => {
      model.set("graph", graphs[stage].name);
      model.set("selected", selected);
      model.set("_fragment", store.fragment);
      model.save_changes();
    });
    sending = false;
  };
  store.onMissing = (stage) => tell(() => model.send({ type: "graph", graph: stage }));
  let receive: ((whole: Archive) => void) | undefined;
  store.document.fetchWhole = () =>
    new Promise((resolve) => {
      receive = resolve;
      tell(() => model.send({ type: "everything" }));
    });
  const follow = () => {
    const stage = graphs.findIndex(({ name }) => name === model.get("graph"));
    const [view, selected] = [store.view.peek(), model.get("selected")];
    // Python is not told of the node that the viewer opened on, since the user did not select it.
    const known = view.leads ? [] : view.selected;
    if (sending || (stage === view.stage && String(selected) === String(known))) return;
    if (selected.length && store.tab.peek() === "Summary") store.tab.value = "Node";
    store.apply({ stage, selected, focus: undefined }, { reveal: true });
  };
  const showLog = () => {
    log.textContent = model.get("_log");
    log.hidden = !log.textContent;
  };
  const update = () => store.replaceArchive(latestArchive(model, first));
  const listeners = Object.entries<Listener>({
    "change:graph": follow,
    "change:selected": follow,
    "change:_update": update,
    "change:_log": showLog,
    "msg:custom": (reply, buffers) => reply.type === "everything" && receive?.(readArchive(buffers[0])),
  });
  for (const [event, listener] of listeners) model.on(event, listener);
  // Python may have gone on since the cell's output was made.
  if (model.get("_update")?.byteLength) update();
  if (ahead) store.onChange();
  else follow();
  showLog();
  return () => {
    store.document.fetchWhole = undefined;
    for (const [event, listener] of listeners) model.off(event, listener);
  };
}
