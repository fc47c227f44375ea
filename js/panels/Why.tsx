/** Why one compile went as it did: its events, each with a way to its node, and its time and caches. */

import { baseName, quantity } from "../schema/format";
import type { CompileSummary, Event } from "../schema/wire";
import type { Store } from "../state/store";
import { Callout, Link, Row, Section, Some, useLoaded } from "./inspector/parts";
import { frameAt, Place } from "./inspector/SourceTab";

export type Compile = CompileSummary & { path: string[] };

export const TONES: Record<Event["kind"], string> = {
  "graph break": "fallback",
  recompile: "replaced",
  specialisation: "modified",
  failure: "note",
  abandoned: "unknown",
  "cache hit": "delegated",
  note: "unknown",
  "no graph": "unknown",
};

const time = (seconds: number) => (seconds < 1 ? quantity(seconds * 1000, "ms") : quantity(seconds, "s"));
const sum = ({ phases = [] }: Compile) => phases.reduce((total, [, seconds]) => total + seconds, 0);
const firstLine = (text: string) => text.split("\n")[0];

export const totalTime = (compile: Compile) => (sum(compile) ? time(sum(compile)) : "");

/** An event in one line. That of a recompile is what changed, such as "x, size 0: 4 → 8". */
export function headlineOf({ text, guards: [guard] = [] }: Event): string {
  if (!guard) return firstLine(text);
  return guard.old || guard.new
    ? `${guard.subject}: ${guard.old || "unknown"} → ${guard.new || "unknown"}`
    : guard.text;
}

export function Why({ store, compile }: { store: Store; compile: Compile }) {
  const { id, title, where = "", events = [], phases = [], caches = [], graphs } = compile;
  return (
    <>
      <h2>{title || id}</h2>
      <p class="muted subtitle">
        <Place store={store} frame={frameAt(where)} />
        {!graphs?.length && " · no graph"}
      </p>
      <Some items={events}>
        {(event, i) => <Happening key={i} store={store} event={event} open={!graphs?.length} />}
      </Some>
      {phases.length > 0 && (
        <Section title="Compile time" aside={totalTime(compile)}>
          {phases.map(([name, seconds]) => (
            <div key={name} class="spent" style={{ backgroundSize: `${(100 * seconds) / sum(compile)}%` }}>
              <time>{time(seconds)}</time>
              {name}
            </div>
          ))}
        </Section>
      )}
      {caches.length > 0 && (
        <Section title="Caches">
          <Some items={caches}>
            {({ cache, outcome, reason }, i) => (
              <Row key={i} name={cache}>
                {reason ? `${outcome}: ${reason}` : outcome}
              </Row>
            )}
          </Some>
        </Section>
      )}
    </>
  );
}

function Happening({ store, event, open }: { store: Store; event: Event; open: boolean }) {
  const { kind, text, where, code, guards = [], caller } = event;
  const { document } = store;
  const stageOf = (name?: string) => store.manifest.value.graphs.findIndex((graph) => graph.name === name);
  const stage = stageOf(event.graph);
  const held = stage >= 0 && document.holds(stage);
  const found = useLoaded(store, async () => {
    const graph = held ? await document.graph(stage) : undefined;
    for (let node = 0; graph && node < graph.size; node++)
      if (graph.mark(node).notes?.some((note) => firstLine(note.text) === firstLine(text)))
        return { node, name: graph.name(node) };
  }, [event, held]);
  const [guard, ...older] = guards;
  const earlier = stageOf(guard?.graph);
  const compare = () => {
    store.tab.value = "Summary";
    store.change(
      { stage, split: earlier, baseline: undefined, selected: [], focus: undefined },
      { fit: true },
    );
  };
  const headline = headlineOf(event);
  const rest = guard
    ? guards.map((each) => `${each.against}: ${each.text}`).join("\n")
    : text.slice(headline.length + 1).replace(/^ +/gm, "");
  return (
    <Callout tone={TONES[kind]} title={kind}>
      <p>{headline}</p>
      {where && (
        <div class="muted">
          <Place store={store} frame={frameAt(where, code)} />
        </div>
      )}
      {code && <code>{code}</code>}
      {caller && <div class="muted" title={caller}>{`Called from ${baseName(caller)}`}</div>}
      {rest && (
        <details open={open || (!guard && rest.length < 120)}>
          <summary>{guard ? (older.length ? "Failed guards" : "Failed guard") : "Details"}</summary>
          <div class="reason">{rest}</div>
        </details>
      )}
      <p>
        {found ? (
          <Link
            onClick={() => store.select([found.node], stage)}
          >{`Show ${found.name.length > 30 ? "its node" : found.name}`}</Link>
        ) : (
          stage >= 0 &&
          !guard &&
          stage !== store.view.value.stage && <Link onClick={() => store.step(stage)}>Show the graph</Link>
        )}
        {earlier >= 0 && stage >= 0 && <Link onClick={compare}>{`Difference from ${guard.against}`}</Link>}
      </p>
    </Callout>
  );
}
