/**
 * anywidget gives a module two seconds to load. On a busy page that can pass, and it then drops every
 * message from Python, for good. This hands them to the widget model underneath instead.
 */

import type { Model } from "./kernel";

type Handler = (this: JupyterModel, message: unknown) => Promise<void>;

/** What we use of `WidgetModel` in `@jupyter-widgets/base`. */
interface JupyterModel {
  _handle_comm_msg: Handler;
  comm?: { on_msg(handler: (message: unknown) => void): void; send(data: unknown): void };
}

interface Managed {
  widget_manager?: { get_model(id: string): Promise<JupyterModel> };
}

const NOTHING = { content: { data: {} } };

export async function listenEvenIfLate(model: Model): Promise<void> {
  const real = await (model as Managed).widget_manager?.get_model(model.get("_id"));
  if (!real?.comm) return;
  try {
    await real._handle_comm_msg(NOTHING);
  } catch {
    const base: JupyterModel = Object.getPrototypeOf(Object.getPrototypeOf(real));
    real.comm.on_msg((message) => base._handle_comm_msg.call(real, message));
    // For the changes that were dropped meanwhile.
    real.comm.send({ method: "request_state" });
  }
}
