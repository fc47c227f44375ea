/** An exported page: the document is in its script elements, and the view in its URL. */

import type { Archive } from "../schema/archive";
import { Store } from "../state/store";
import { fromFragment, fromOptions } from "../state/view";
import { fail, mount } from "./mount";

function fromBase64(text: string): Uint8Array {
  const native = (Uint8Array as { fromBase64?(text: string): Uint8Array }).fromBase64;
  if (native) return native(text);
  const letters = atob(text);
  const bytes = new Uint8Array(letters.length);
  for (let i = 0; i < bytes.length; i++) bytes[i] = letters.charCodeAt(i);
  return bytes;
}

const textOf = (id: string) => document.getElementById(id)?.textContent ?? "";
const host = document.getElementById("fxviz") as HTMLElement;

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
  mount(host, store, true);
} catch (error) {
  fail(host, error);
}
