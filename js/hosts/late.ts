/**
 * anywidget gives a module two seconds to load. On a busy page that can pass, and it then drops every
 * message from Python, for good. This hands them to the widget model underneath instead.
 */

import type { JupyterModel, Model } from "./kernel";

const NOTHING = { content: { data: {} } };

export async function listenEvenIfLate(model: Model): Promise<void> {
  const real = await model.widget_manager?.get_model(model.get("_id"));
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
