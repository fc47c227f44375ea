/** The whole viewer. */

import { useErrorBoundary } from "preact/hooks";
import { valueText } from "../schema/format";
import type { Store } from "../state/store";
import { Canvas, type Shell } from "./Canvas";
import { Help } from "./Help";
import { Icon } from "./Icon";
import { Inspector } from "./inspector/Inspector";
import { handleKey } from "./keys";
import { Legend } from "./Legend";
import { Navigator } from "./Navigator";
import { Failure } from "./Passes";
import { Toolbar } from "./Toolbar";

export function App({ store, shell }: { store: Store; shell: Shell }) {
  useErrorBoundary((error) => {
    store.error.value = String(error?.message ?? error);
  });
  const { dark, categories: _, ramp: __, ...colors } = store.theme.value;
  const style = Object.fromEntries(Object.entries(colors).map(([name, color]) => [`--${name}`, color]));
  const error = store.error.value;
  // The end of a gesture is reported without delay, so that a reload right after it loses nothing.
  const acted = () => {
    store.touched = true;
    store.report();
  };
  return (
    <div
      class={shell.standalone ? "app" : "app framed"}
      role="application"
      aria-label="fxviz"
      tabIndex={-1}
      style={{ ...style, colorScheme: dark ? "dark" : "light" }}
      onKeyDown={(event) => handleKey(event, store, event.currentTarget)}
      onKeyUp={acted}
      onClick={acted}
      onInput={acted}
      onPointerUp={acted}
    >
      <Toolbar store={store} bundle={shell.bundle} />
      <div class="middle">
        <Navigator store={store} />
        <div class="left">
          <Failure store={store} />
          <div class="panes">
            {store.view.value.split !== undefined && (
              <Canvas key="side" store={store} pane={store.side} shell={shell} />
            )}
            <Canvas key="main" store={store} pane={store.main} shell={shell} />
          </div>
          {store.notice.value && (
            <div class="popup notice" role="alert">
              {store.notice}
              <Icon name="close" label="Dismiss" onClick={() => (store.notice.value = undefined)} />
            </div>
          )}
          <Legend store={store} />
          {error && (
            <div class="popup failure" role="alert">
              <b>This graph could not be drawn.</b> {error}
            </div>
          )}
        </div>
        <Inspector store={store} />
      </div>
      <Help store={store} />
      <Announcer store={store} />
    </div>
  );
}

/** Tells a screen reader what was selected or opened. */
function Announcer({ store }: { store: Store }) {
  const shown = store.inspected.value;
  const node = shown?.nodes.at(-1);
  let selected = "";
  if (shown && node !== undefined) {
    const { graph, scene } = shown;
    const facts = [
      graph.op(node).target,
      graph.module(node),
      valueText(graph.outputs(node)[0]),
      graph.mark(node).status,
      scene.changes?.change.changed(node)?.kind,
    ];
    selected = `Selected ${[graph.name(node), ...facts].filter(Boolean).join(", ")}`;
  }
  return (
    <div class="unseen" role="status" aria-live="polite">
      <div>{selected}</div>
      <div>{store.announcement}</div>
    </div>
  );
}
