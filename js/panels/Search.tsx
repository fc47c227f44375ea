/** The search box, with its count and its list of matches. */

import { useSignal } from "@preact/signals";
import { count } from "../schema/format";
import type { Store } from "../state/store";
import { LongList } from "./LongList";

const LINE = 24;

export function Search({ store }: { store: Store }) {
  const open = useSignal(false);
  const shown = store.main.shown.value;
  const { nodes, error } = store.current.value;
  const query = store.query.value;
  const at = nodes.indexOf(shown?.nodes.at(-1) ?? -1);
  const fresh = useSignal(true);

  const onKeyDown = async (event: KeyboardEvent) => {
    const input = event.currentTarget as HTMLInputElement;
    const direction = event.key === "ArrowUp" || (event.key === "Enter" && event.shiftKey) ? -1 : 1;
    if (event.key === "Escape") {
      store.find("");
      (input.getRootNode() as ShadowRoot)
        .querySelector<HTMLElement>(".pane:last-child .picture")
        ?.focus({ preventScroll: true });
    } else if (["Enter", "ArrowDown", "ArrowUp"].includes(event.key)) {
      event.preventDefault();
      const restart = fresh.peek();
      fresh.value = false;
      open.value = event.key !== "Enter";
      await store.cycle((await store.find(input.value)).nodes, direction, false, restart);
    }
  };
  return (
    <div class="search">
      <input
        type="search"
        role="searchbox"
        aria-label="Search"
        placeholder="Search   op:mm   is:fallback   model.py:42"
        spellcheck={false}
        autocomplete="off"
        value={query}
        onInput={(event) => {
          open.value = fresh.value = true;
          store.find(event.currentTarget.value);
        }}
        onClick={() => (open.value = true)}
        onBlur={() => (open.value = false)}
        onKeyDown={onKeyDown}
      />
      {query.trim() && (
        <output aria-label="Matches">
          {at < 0 ? count(nodes.length, "match", "matches") : `${count(at + 1)} of ${count(nodes.length)}`}
        </output>
      )}
      {open.value && shown && (error || nodes.length > 0) && (
        <div
          class="popup matches"
          role="listbox"
          aria-label="Search results"
          tabIndex={-1}
          onMouseDown={(event) => event.preventDefault()}
        >
          {error ? (
            <p>{error}</p>
          ) : (
            <LongList
              count={nodes.length}
              line={LINE}
              current={at}
              height={Math.min(nodes.length, 10) * LINE}
            >
              {(index) => (
                <button
                  type="button"
                  role="option"
                  tabIndex={-1}
                  aria-selected={index === at}
                  onClick={() => {
                    open.value = fresh.value = false;
                    store.select([nodes[index]]);
                  }}
                >
                  <span>{shown.graph.name(nodes[index])}</span>
                  <span class="muted">
                    {shown.graph.module(nodes[index]) || shown.graph.look(nodes[index]).label}
                  </span>
                </button>
              )}
            </LongList>
          )}
        </div>
      )}
    </div>
  );
}
