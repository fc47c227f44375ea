/** The bar along the top. */

import { useSignal } from "@preact/signals";
import type { ComponentChildren } from "preact";
import { capitalised } from "../draw/colouring";
import type { Grouping } from "../scene/places";
import { colouringsOf } from "../state/staging";
import type { Store } from "../state/store";
import { toggleEveryOp, toggleSplit } from "./actions";
import { Icon } from "./Icon";
import { Search } from "./Search";
import { Stages } from "./Stages";
import { saveView, titleOf } from "./saving";

export function Toolbar({ store, bundle }: { store: Store; bundle: unknown }) {
  const shown = store.main.shown.value;
  const { group, split } = store.view.value;
  const overlays = shown?.graph.entry.overlays.map(({ name }) => name) ?? [];
  const partitioned = group === "partition" || !!shown?.graph.tables.marks.some((mark) => mark.partition);
  const compiled = group === "kernel" || overlays.includes("kernel");
  const title = titleOf(store.manifest.value);
  const [model] = title.split(" · ");
  return (
    <header>
      {title && (
        <h1 title={title}>
          <b>{model}</b>
          {title.slice(model.length)}
        </h1>
      )}
      <div class="pipeline">
        <Stages store={store} />
      </div>
      <div class="tools">
        <Search store={store} />
        <label class="choice">
          Group
          <select
            aria-label="Group"
            value={group}
            onChange={(e) => store.refold(undefined, { group: e.currentTarget.value as Grouping })}
          >
            <option value="module">Module</option>
            {partitioned && <option value="partition">Partition</option>}
            {compiled && <option value="kernel">Kernel</option>}
            <option value="none">None</option>
          </select>
        </label>
        <label class="choice">
          Colour
          <select
            aria-label="Colour"
            value={shown?.colouring.name}
            onChange={(e) => store.change({ color: e.currentTarget.value })}
          >
            {(shown ? colouringsOf(shown) : []).map((name) => (
              <option key={name} value={name}>
                {overlays.includes(name) || name === "dtype" ? name : capitalised(name)}
              </option>
            ))}
          </select>
        </label>
        {store.manifest.value.graphs.length > 1 && (
          <button
            type="button"
            class="plain"
            aria-pressed={split !== undefined}
            onClick={() => toggleSplit(store)}
          >
            Split
          </button>
        )}
        <Menu>
          {(["svg", "png", "html"] as const).map((format) => (
            <button type="button" key={format} onClick={() => saveView(store, format, String(bundle))}>
              Save as {format.toUpperCase()}
            </button>
          ))}
          {store.hostActions?.().map(([label, run]) => (
            <button type="button" key={label} onClick={run}>
              {label}
            </button>
          ))}
          <button type="button" onClick={() => store.refold(Number.POSITIVE_INFINITY)}>
            Open everything <kbd>e</kbd>
          </button>
          <button type="button" aria-pressed={!!store.view.value.ops} onClick={() => toggleEveryOp(store)}>
            Show every op <kbd>v</kbd>
          </button>
          <button type="button" onClick={() => store.refold(0)}>
            Close everything <kbd>c</kbd>
          </button>
          <button type="button" onClick={() => store.refold(undefined, { focus: undefined })}>
            Back to the first view <kbd>r</kbd>
          </button>
          <button type="button" onClick={() => (store.help.value = true)}>
            Help <kbd>?</kbd>
          </button>
        </Menu>
      </div>
    </header>
  );
}

function Menu({ children }: { children: ComponentChildren }) {
  const open = useSignal(false);
  const closeUnlessInside = (event: FocusEvent) => {
    if (!(event.currentTarget as Element).contains(event.relatedTarget as Node)) open.value = false;
  };
  const close = (event: Event) => {
    open.value = false;
    (event.currentTarget as Element).parentElement?.querySelector("button")?.focus({ preventScroll: true });
  };
  return (
    <div class="menu" onFocusOut={closeUnlessInside}>
      <Icon name="more" label="Menu" expanded={open.value} onClick={() => (open.value = !open.value)} />
      {open.value && (
        <div
          class="popup"
          role="toolbar"
          onMouseDown={(e) => e.preventDefault()}
          onClick={close}
          onKeyDown={(e) => e.key === "Escape" && close(e)}
        >
          {children}
        </div>
      )}
    </div>
  );
}
