/** The panel on the left: the compiles of a trace, with what happened in each, and the outline of passes. */

import { useSignal } from "@preact/signals";
import { useMemo } from "preact/hooks";
import { baseName, count } from "../schema/format";
import type { Event, Section } from "../schema/wire";
import type { Store } from "../state/store";
import { Icon } from "./Icon";
import { Callout, Some, useLoaded } from "./inspector/parts";
import { LongList } from "./LongList";
import { Passes } from "./Passes";

const TONES: Record<Event["kind"], string> = {
  "graph break": "fallback",
  recompile: "replaced",
  failure: "note",
  abandoned: "unknown",
  "cache hit": "delegated",
  note: "unknown",
};

const textOf = ({ path, title, where, events = [] }: Section) =>
  [...path, title, where, ...events.flatMap((event) => [event.kind, event.text, event.where])]
    .join(" ")
    .toLowerCase();

export function Navigator({ store }: { store: Store }) {
  const [passes, isTrace] = [store.passes.value, !!store.manifest.value.outline];
  const hidden = useSignal(false);
  if (!passes && !isTrace) return null;
  if (hidden.value)
    return (
      <div class="navigator shut">
        <Icon name="next" label="Show the outline" onClick={() => (hidden.value = false)} />
      </div>
    );
  const isWide = store.manifest.value.graphs.some(({ made_by }) => made_by);
  return (
    <div class={isWide ? "navigator wide" : "navigator"}>
      {isTrace && <Compiles store={store} rows={isWide ? 4 : 7} />}
      {passes && <Passes store={store} outline={passes} hide={() => (hidden.value = true)} />}
    </div>
  );
}

function Compiles({ store, rows }: { store: Store; rows: number }) {
  const { graphs, outline } = store.manifest.value;
  const sections = useLoaded(store, () => store.document.outline(), [outline]);
  const [filter, rank] = [useSignal(""), useSignal("")];
  // A compile with no graph can be looked at too, while the picture stays as it is.
  const looking = useSignal<{ section: Section; stage: number } | undefined>(undefined);
  const { stage } = store.view.value;
  const texts = useMemo(() => sections?.map(textOf) ?? [], [sections]);
  const ranks = useMemo(() => [...new Set(sections?.flatMap(({ path }) => path.slice(0, -1)))], [sections]);
  const listed = useMemo(() => {
    const words = filter.value.toLowerCase().split(/\s+/);
    return (
      sections?.filter(
        ({ path }, i) =>
          (!rank.value || path[0] === rank.value) && words.every((word) => texts[i].includes(word)),
      ) ?? []
    );
  }, [sections, filter.value, rank.value]);
  const here = String(graphs[stage].path);
  const current =
    looking.value?.stage === stage
      ? looking.value.section
      : sections?.find(({ path }) => String(path) === here);

  const open = (section: Section) => {
    const own = graphs.flatMap(({ path }, index) => (String(path) === String(section.path) ? index : []));
    looking.value = own.length ? undefined : { section, stage };
    if (own.length) store.step(own.find((index) => graphs[index].kind === graphs[stage].kind) ?? own[0]);
  };
  return (
    <nav class="compiles" aria-label="Compiles">
      <div class="filters">
        <input
          aria-label="Filter compiles"
          placeholder={`Filter ${count(sections?.length ?? 0, "compile")}`}
          onInput={(e) => (filter.value = e.currentTarget.value)}
        />
        {ranks.length > 1 && (
          <select aria-label="Rank" onChange={(e) => (rank.value = e.currentTarget.value)}>
            <option value="">All ranks</option>
            {ranks.map((name) => (
              <option key={name}>{name}</option>
            ))}
          </select>
        )}
      </div>
      <LongList
        count={listed.length}
        line={40}
        height={Math.min(listed.length, rows) * 40}
        current={current ? listed.indexOf(current) : -1}
      >
        {(index) => {
          const { path, title, events = [] } = listed[index];
          return (
            <button
              type="button"
              class="compile"
              aria-current={listed[index] === current}
              onClick={() => open(listed[index])}
            >
              <div>
                <b>{path.at(-1)}</b> {title}
              </div>
              <div class="muted small">
                {ranks.length > 1 && `${path[0]} `}
                {[...new Set(events.map(({ kind }) => kind))].map((kind) => (
                  <span key={kind} style={{ color: `var(--${TONES[kind]})` }}>{`${kind} `}</span>
                ))}
                {!events.length && baseName(listed[index].where ?? "")}
              </div>
            </button>
          );
        }}
      </LongList>
      {current && (current.events?.length || !store.passes.value || String(current.path) !== here) && (
        <div class="events" key={String(current.path)}>
          <h2>{current.title || current.path.join(" ")}</h2>
          <p class="muted subtitle" title={current.where}>
            {baseName(current.where ?? "")}
            {String(current.path) !== here && " · no graph"}
          </p>
          <Some items={current.events ?? []}>
            {({ kind, text, where, code }, i) => (
              <Callout key={i} tone={TONES[kind]} title={kind}>
                {where && <div title={where}>{baseName(where)}</div>}
                {code && <code>{code}</code>}
                <div class="reason">{text}</div>
              </Callout>
            )}
          </Some>
        </div>
      )}
    </nav>
  );
}
