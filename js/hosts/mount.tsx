/** Puts a viewer into an element, and keeps the page contract. Every host starts here. */

import { effect } from "@preact/signals";
import { render } from "preact";
import { themeFor } from "../draw/theme";
import { App } from "../panels/App";
import type { Shell } from "../panels/Canvas";
import { isForHost } from "../panels/keys";
import { NewerFormat } from "../schema/archive";
import type { Store } from "../state/store";

declare const STYLES: string;

/** Each notebook host marks its theme in its own way. A plain page follows the system. */
function isDark(system: MediaQueryList): boolean {
  const { body, documentElement: html } = document;
  if (body.dataset.jpThemeLight) return body.dataset.jpThemeLight === "false";
  const marks = `${body.className} ${html.className} ${html.getAttribute("theme")} ${body.dataset.theme} ${html.dataset.theme}`;
  return /\b(dark|light)\b/.test(marks) ? /\bdark\b/.test(marks) : system.matches;
}

/** Returns the function that takes the viewer out again, and frees all that it holds. */
export function mount(host: HTMLElement, store: Store, standalone: boolean, bundle: unknown): () => void {
  const shell: Shell = {
    // A notebook's viewer can move to a tab, where there is no page to scroll.
    get standalone() {
      return standalone || "fxvizTab" in host.dataset;
    },
    bundle,
    surfaces: new Set(),
  };
  // JupyterLab looks for this mark at each key, and may do so before the key reaches the host.
  const shield = (event: KeyboardEvent) => {
    if (event.target === host) host.toggleAttribute("data-lm-suppress-shortcuts", !isForHost(event));
  };
  addEventListener("keydown", shield, true);
  // Open, so that a notebook can see that the keyboard is in a text box.
  const root = host.attachShadow({ mode: "open" });

  const system = matchMedia("(prefers-color-scheme: dark)");
  const followTheme = () => {
    store.theme.value = themeFor(isDark(system));
  };
  const observer = new MutationObserver(followTheme);
  for (const element of [document.body, document.documentElement])
    observer.observe(element, { attributes: true });
  system.addEventListener("change", followTheme);
  followTheme();

  render(
    <>
      <style>{STYLES}</style>
      <App store={store} shell={shell} />
    </>,
    root,
  );
  const stop = effect(() => {
    const busy = store.main.busy.value || (store.view.value.split !== undefined && store.side.busy.value);
    host.dataset.fxvizState = store.error.value ? "error" : busy ? "loading" : "ready";
  });
  // For the browser tests, which need to know where things were painted. It is no public API.
  Object.assign(host, { internals: { store, surfaces: shell.surfaces } });

  return () => {
    stop();
    removeEventListener("keydown", shield, true);
    observer.disconnect();
    system.removeEventListener("change", followTheme);
    store.close();
    render(null, root);
  };
}

/** For a document that could not even be opened. */
export function fail(
  host: HTMLElement,
  error: unknown,
  cause = "This graph could not be drawn, since its data is damaged. ",
): void {
  const message = document.createElement("p");
  message.role = "alert";
  message.style.cssText = "margin:0;padding:2em;font:14px sans-serif;color:var(--jp-ui-font-color1)";
  message.textContent = error instanceof NewerFormat ? error.message : cause + error;
  (host.shadowRoot ?? host).replaceChildren(message);
  host.dataset.fxvizState = "error";
}
