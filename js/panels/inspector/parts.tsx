/** The pieces that the inspector's tabs are made of. */

import { useSignal } from "@preact/signals";
import { type ComponentChildren, createContext } from "preact";
import { useContext, useEffect } from "preact/hooks";
import { count } from "../../schema/format";
import type { Graph } from "../../schema/graph";
import type { Store } from "../../state/store";

/** Resolves once the browser has put what was drawn on the screen. An effect may run before that. */
export function painted(): Promise<void> {
  return new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve)));
}

/** The result of `load` for the latest `keys`, or nothing while it is on its way. */
export function useLoaded<T>(store: Store, load: () => Promise<T>, keys: unknown[]): T | undefined {
  const loaded = useSignal<{ keys: unknown[]; value: T } | undefined>(undefined);
  useEffect(() => {
    let wanted = true;
    load().then(
      (value) => {
        if (wanted) loaded.value = { keys, value };
      },
      (error) => (store.error.value = error.message),
    );
    return () => {
      wanted = false;
    };
  }, keys);
  return loaded.value?.keys.every((key, i) => key === keys[i]) ? loaded.value.value : undefined;
}

/** Lets a long name break after a dot, and a part of more than a line's `letters` after an underscore. */
export function breakable(text: ComponentChildren, letters = 33): ComponentChildren {
  if (Array.isArray(text)) return text.map((part) => breakable(part, letters));
  if (typeof text !== "string") return text;
  const split = (word: string, after: RegExp, longest: number) =>
    word.length > longest ? word.split(after) : [word];
  return text.split(/(\S{25,})/).map((word, index) =>
    index % 2
      ? split(word, /(?<=[./:,(])(?!\d)/, 0)
          .flatMap((part) => split(part, /(?<=_)/, letters))
          .map((part, i) => [i > 0 && <wbr key={i} />, part])
      : word,
  );
}

/** The titles of the open sections. Inside its provider, any other section is closed. */
export const OpenSections = createContext<Set<string> | undefined>(undefined);

export function Section({
  title,
  aside,
  deferred,
  children,
}: {
  title: string;
  aside?: ComponentChildren;
  /** Whether the contents cost so much that they are made only once the section is opened. */
  deferred?: boolean;
  children: ComponentChildren;
}) {
  const open = useContext(OpenSections);
  const toggled = useSignal(false);
  if (open)
    return (
      <details
        class="section"
        open={open.has(title)}
        onToggle={(event) => {
          if (event.currentTarget.open) open.add(title);
          else open.delete(title);
          if (deferred) toggled.value = true;
        }}
      >
        <summary>
          <b>{title}</b> {aside && <span>{aside}</span>}
        </summary>
        {(!deferred || toggled.value || open.has(title)) && children}
      </details>
    );
  return (
    <div class="section">
      <h3>
        {title}
        {aside && <span>{aside}</span>}
      </h3>
      {children}
    </div>
  );
}

export function Row({
  name,
  aside,
  children,
}: {
  name?: ComponentChildren;
  aside?: ComponentChildren;
  children?: ComponentChildren;
}) {
  return (
    <div class="row">
      {name !== undefined && <span class="name">{breakable(name)}</span>}
      <span class="value">{breakable(children)}</span>
      {aside ? <span class="aside">{breakable(aside)}</span> : null}
    </div>
  );
}

export function Link({
  onClick,
  title,
  children,
}: {
  onClick(): void;
  title?: string;
  children: ComponentChildren;
}) {
  const follow = (event: MouseEvent) => {
    event.preventDefault();
    // The link is about to be replaced, and the keys must not fall back to the notebook.
    (event.currentTarget as Element).closest<HTMLElement>("[role=tabpanel]")?.focus({ preventScroll: true });
    onClick();
  };
  return (
    // biome-ignore lint/a11y/useValidAnchor: it leads to a place in the graph, and wraps as text does
    <a href="#node" class="link" title={title} onClick={follow}>
      {breakable(children)}
    </a>
  );
}

export function NodeLink({
  store,
  graph,
  node,
  stage,
  keepTab,
}: {
  store: Store;
  graph: Graph;
  node: number;
  stage?: number;
  keepTab?: boolean;
}) {
  if (node < 0) return <span class="muted">missing</span>;
  return (
    <Link
      title={graph.op(node).target}
      onClick={() => store.select([node], stage ?? store.stageOf(graph), keepTab)}
    >
      {graph.name(node)}
    </Link>
  );
}

interface SomeProps<T> {
  items: T[];
  first?: number;
  /** Whether the items are the rows of a table. */
  inTable?: boolean;
  /** Puts the button in whatever the parent element needs round it. */
  wrap?(button: ComponentChildren): ComponentChildren;
  children(item: T, index: number): ComponentChildren;
}

const asRow = (button: ComponentChildren) => (
  <tr>
    <td>{button}</td>
  </tr>
);

/** The first few items, and a button for more. */
export function Some<T>({
  items,
  first = 8,
  inTable,
  wrap = inTable ? asRow : (button) => button,
  children,
}: SomeProps<T>) {
  const limit = useSignal(first);
  const shown = items.length <= limit.value + 2 ? items : items.slice(0, limit.value);
  const more = (
    <button type="button" class="link more" onClick={() => (limit.value += 100)}>
      {count(items.length - shown.length)} more
    </button>
  );
  return (
    <>
      {shown.map((item, index) => children(item, index))}
      {shown.length < items.length && wrap(more)}
    </>
  );
}

interface SortProps {
  titles: string[];
  column: number;
  direction: number;
  sort(column: number, direction: number): void;
}

/** A table's head. A first click puts the largest figures first, and a second turns the order round. */
export function SortHeader({ titles, column, direction, sort }: SortProps) {
  return (
    <thead>
      <tr>
        {titles.map((title, i) => (
          <th key={i} aria-sort={i !== column ? "none" : direction > 0 ? "ascending" : "descending"}>
            <button type="button" onClick={() => sort(i, i === column ? -direction : i ? -1 : 1)}>
              {title} {i === column && (direction > 0 ? "↑" : "↓")}
            </button>
          </th>
        ))}
      </tr>
    </thead>
  );
}

/** What a figure assumes or leaves out. */
export function Notes({ notes }: { notes: string[] }) {
  return <p class="muted small">{notes.join(" ")}</p>;
}

export function Callout({
  tone,
  title,
  children,
}: {
  tone: string;
  title: string;
  children?: ComponentChildren;
}) {
  return (
    <div class="callout" style={{ "--tone": `var(--${tone})` }}>
      <b>{breakable(title)}</b>
      {children}
    </div>
  );
}
