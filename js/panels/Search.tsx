/** The search box, with its count and its list of matches. */

import { useSignal } from "@preact/signals";
import { count } from "../schema/format";
import type { Store } from "../state/store";
import { LongList } from "./LongList";

const LINE = 24;

export function Search({ store }: { store: Store }) {
  const open = useSignal(false);
  const shown = store.inspected.value;
  const { nodes, error, graph, stage, near } = store.current.value;
  const query = store.query.value;
  const at = graph === shown?.graph ? nodes.indexOf(shown?.nodes.at(-1) ?? -1) : -1;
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
      const found = await store.find(input.value);
      open.value = event.key !== "Enter" || !!found.error;
      await store.cycle(found.nodes, direction, false, restart, found.stage);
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
        aria-invalid={!!error}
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
        <output aria-label="Matches" title={error} style={error && { color: "var(--note)" }}>
          {error
            ? "Not valid"
            : at < 0
              ? count(nodes.length, near ? "near match" : "match", near ? "near matches" : "matches")
              : `${count(at + 1)} of ${count(nodes.length)}${near ? " near" : ""}`}
        </output>
      )}
      {open.value && graph && (error || nodes.length > 0) && (
        <div
          class="popup matches"
          role="listbox"
          aria-label="Search results"
          tabIndex={-1}
          onMouseDown={(event) => event.preventDefault()}
        >
          {error ? (
            <p role="alert">{error}</p>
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
                    store.select([nodes[index]], stage);
                  }}
                >
                  <span>{graph.name(nodes[index])}</span>
                  <span class="muted">
                    {graph.module(nodes[index]) || graph.look(nodes[index]).label}
                    {graph !== shown?.graph && ` · in ${graph.entry.name}`}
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
