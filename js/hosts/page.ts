/** An exported page: the document is in its script elements, and the view in its URL. */

import { type Archive, fromBase64 } from "../schema/archive";
import { Store } from "../state/store";
import { fromFragment, fromOptions } from "../state/view";
import { fail, mount } from "./mount";

const textOf = (id: string) => document.getElementById(id)?.textContent ?? "";

export function page(bundle: unknown): void {
  const host = document.getElementById("fxviz") as HTMLElement;
  host.dataset.started = "";
  try {
    const archive: Archive = {
      manifest: JSON.parse(textOf("fxviz-manifest")),
      chunk: (key) => (textOf(`chunk-${key}`) ? fromBase64(textOf(`chunk-${key}`)) : undefined),
    };
    const saved = fromOptions(JSON.parse(textOf("fxviz-options")), archive.manifest);
    const wanted = () => fromFragment(location.hash, archive.manifest, saved);
    const store = new Store(archive, wanted());
    store.onChange = () => {
      try {
        history.replaceState(null, "", `#${store.fragment}`);
      } catch {
        // A sandboxed frame has no URL of its own to keep the view in.
      }
    };
    addEventListener("hashchange", () => store.restore(wanted()));
    mount(host, store, true, bundle);
    // Nothing has the focus in a new page, or once a button has gone. Such a key is meant for the picture.
    addEventListener("keydown", (event) => {
      const canvas = host.shadowRoot?.querySelector<HTMLElement>(".pane:last-child .picture");
      if (event.target !== document.body || event.key === "Tab" || !canvas) return;
      canvas.focus();
      if (!canvas.dispatchEvent(new KeyboardEvent("keydown", event))) event.preventDefault();
    });
  } catch (error) {
    fail(host, error);
  }
}
