/** The panel on the left: the compiles of a trace, with what happened in each, and the outline of passes. */

import { type Signal, useSignal } from "@preact/signals";
import { useEffect, useMemo } from "preact/hooks";
import { baseName, count } from "../schema/format";
import type { Manifest, Section } from "../schema/wire";
import type { Store } from "../state/store";
import { Icon } from "./Icon";
import { useLoaded } from "./inspector/parts";
import { LongList } from "./LongList";
import { Passes } from "./Passes";
import { type Compile, headlineOf, TONES, totalTime, Why } from "./Why";

/** The compile with no graph that the user has opened, if any. */
type Bare = Signal<Compile | undefined>;

const textOf = ({ path, title, where, events = [], caches = [] }: Compile) =>
  [
    ...path,
    title,
    where,
    ...events.flatMap((event) => [event.kind, headlineOf(event), event.text, event.where]),
    ...caches.map(({ outcome }) => `cache ${outcome}`),
  ]
    .join(" ")
    .toLowerCase();

/** What changed before a recompile, or else why the compile failed or ended early. */
function reasonOf({ events = [] }: Compile): string | undefined {
  const kinds = ["recompile", "failure", "graph break"];
  const [event] = kinds.flatMap((wanted) => events.filter(({ kind }) => kind === wanted));
  return event && headlineOf(event);
}

export function Navigator({ store }: { store: Store }) {
  const [passes, isTrace] = [store.passes.value, !!store.manifest.value.outline];
  const hidden = useSignal(false);
  const bare: Bare = useSignal(undefined);
  useEffect(() => {
    bare.value = undefined;
  }, [store.view.value.stage]);
  if (!passes && !isTrace) return null;
  if (hidden.value)
    return (
      <div class="navigator shut">
        <Icon name="next" label="Show the outline" onClick={() => (hidden.value = false)} />
      </div>
    );
  const isWide = store.manifest.value.graphs.some(({ made_by }) => made_by);
  return (
    <>
      <div class={isWide ? "navigator wide" : "navigator"}>
        {isTrace && <Compiles store={store} rows={isWide ? 4 : 7} bare={bare} />}
        {passes && !bare.value && (
          <Passes store={store} outline={passes} hide={() => (hidden.value = true)} />
        )}
      </div>
      {bare.value && (
        <section class="bare" aria-label="Compile with no graph">
          <Why store={store} compile={bare.value} />
        </section>
      )}
    </>
  );
}

/** A section of recorded passes has no compile, and is listed as itself. */
function compilesOf(sections: Section[], { graphs }: Manifest): Compile[] {
  const own = new Map<string, string[]>();
  for (const { path, name } of graphs) own.set(String(path), [...(own.get(String(path)) ?? []), name]);
  return sections
    .flatMap<Compile>(({ accounts = [], abandoned, ...section }) =>
      accounts.length || abandoned
        ? accounts.map((account) => ({ ...account, path: section.path }))
        : {
            ...section,
            id: section.path.at(-1) ?? "",
            graphs: own.get(String(section.path)),
            isSection: true,
          },
    )
    .sort((a, b) => (a.order ?? 0) - (b.order ?? 0));
}

function Compiles({ store, rows, bare }: { store: Store; rows: number; bare: Bare }) {
  const manifest = store.manifest.value;
  const { graphs, outline } = manifest;
  const compiles = useLoaded(store, async () => compilesOf(await store.document.outline(), manifest), [
    outline,
  ]);
  const [filter, rank] = [useSignal(""), useSignal("")];
  const { stage } = store.view.value;
  const texts = useMemo(() => compiles?.map(textOf) ?? [], [compiles]);
  const ranks = useMemo(() => [...new Set(compiles?.flatMap(({ path }) => path.slice(0, -1)))], [compiles]);
  const listed = useMemo(() => {
    const words = filter.value.toLowerCase().split(/\s+/);
    return (
      compiles?.filter(
        ({ path }, i) =>
          (!rank.value || path[0] === rank.value) && words.every((word) => texts[i].includes(word)),
      ) ?? []
    );
  }, [compiles, filter.value, rank.value]);
  // A check's stages and a script's passes are listed too, and are no compiles.
  const total = compiles?.filter((each) => !("isSection" in each)).length;
  const line = compiles?.some(reasonOf) ? 60 : 40;
  const { name, path, kind } = graphs[stage];
  // An abandoned attempt's graphs are in no list, and only an event leads to the first of them.
  const attempt = graphs.find((graph) => String(graph.path) === String(path))?.name;
  const current =
    bare.value ??
    compiles?.find((compile) => compile.graphs?.includes(name)) ??
    compiles?.find(({ events }) => events?.some(({ graph }) => graph === attempt));

  const open = (compile: Compile) => {
    const names = new Set(compile.graphs);
    const own = graphs.flatMap(({ name }, index) => (names.has(name) ? index : []));
    const failed = compile.events?.find((event) => event.kind === "failure")?.graph;
    bare.value = own.length ? undefined : compile;
    if (!own.length) return;
    // The left side of a difference belongs to the compile that is being left.
    if (store.document.difference(store.view.peek().split, stage)) store.apply({ split: undefined });
    store.step(
      own.find((index) => graphs[index].name === failed) ??
        own.find((index) => graphs[index].kind === kind) ??
        own[0],
    );
  };
  return (
    <nav class="compiles" aria-label="Compiles">
      <div class="filters">
        <input
          aria-label="Filter compiles"
          placeholder={total ? `Filter ${count(total, "compile")}` : "Filter"}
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
        line={line}
        height={Math.min(listed.length, rows) * line}
        current={current ? listed.indexOf(current) : -1}
      >
        {(index) => {
          const compile = listed[index];
          const { id, path, title, events = [] } = compile;
          const reason = reasonOf(compile);
          return (
            <button
              type="button"
              class="compile"
              style={{ height: line }}
              aria-current={compile === current}
              onClick={() => open(compile)}
            >
              <div>
                <b>{id}</b> {title}
              </div>
              <div class="muted small">
                <time>{totalTime(compile)}</time>
                {ranks.length > 1 && `${path[0]} `}
                {[...new Set(events.map(({ kind }) => kind))].map((kind) => (
                  <span key={kind} style={{ color: `var(--${TONES[kind]})` }}>{`${kind} `}</span>
                ))}
                {!events.length && baseName(compile.where ?? "")}
              </div>
              {reason && (
                <div class="small" title={reason}>
                  {reason}
                </div>
              )}
            </button>
          );
        }}
      </LongList>
      {current && !bare.value && (current.events?.length || !store.passes.value) ? (
        <div class="events" key={compiles?.indexOf(current)}>
          <Why store={store} compile={current} />
        </div>
      ) : null}
    </nav>
  );
}
