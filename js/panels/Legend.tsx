/** The bar along the bottom: what the colours mean, how many of each, and what is hidden. */

import { useSignal } from "@preact/signals";
import type { ComponentChildren } from "preact";
import { type Colouring, capitalised, type Swatch } from "../draw/colouring";
import { blend } from "../draw/theme";
import { CHECK, QUANTIZER } from "../scene/hiding";
import { CHANGED } from "../schema/change";
import { count } from "../schema/format";
import { problemsOf } from "../schema/graph";
import type { Staged } from "../state/staging";
import type { Store } from "../state/store";
import { focusOn } from "./actions";
import { Icon } from "./Icon";
import { painted, useLoaded } from "./inspector/parts";

/** The bar has room for this many letters of categories. Each one's swatch and count take about 8. */
const ROOM = 170;
const LONGEST_LABEL = 28;

/** Long names, such as those of kernels, often differ only at their ends. */
function cut(label: string, most: number): string {
  return label.length > most ? `${label.slice(0, most - 10)}…${label.slice(-9)}` : label;
}

function tally({ graph, flow }: Staged): string {
  let [ops, checks, picks, quantizers] = [0, 0, 0, 0];
  const { state } = flow.hiding;
  for (let node = 0; node < graph.size; node++) {
    const { form } = graph.look(node);
    if (state[node] === CHECK) checks++;
    else if (state[node] === QUANTIZER) quantizers++;
    else if (form === "pick") picks++;
    else if (flow.opOf[node] >= 0 && form !== "input" && form !== "output") ops++;
  }
  const hidden = [
    checks && count(checks, "assert"),
    picks && count(picks, "getitem"),
    quantizers && `${count(quantizers)} quantise ops`,
  ].filter(Boolean);
  return `${count(ops, "op")} drawn${hidden.length ? ` · ${hidden.join(", ")} hidden` : ""}`;
}

export function Legend({ store }: { store: Store }) {
  const shown = store.main.shown.value;
  const theme = store.theme.value;
  // Counting waits until the first picture is on the screen.
  const text = useLoaded(store, async () => shown && painted().then(() => tally(shown)), [shown?.flow]);
  if (!shown) return <footer />;
  const { colouring, scene, graph } = shown;
  const entry = (label: string, n: number, color: string, query?: string, filled = true, whole = false) => (
    <button
      type="button"
      key={label}
      class="entry"
      title={`${label}: ${count(n, "node")}`}
      disabled={!query}
      onClick={() => query && store.goTo(query)}
    >
      <i
        class={query === "is:fallback" ? "cornered" : undefined}
        style={{
          flex: "none",
          borderColor: color,
          backgroundColor: filled ? blend(color, theme.surface, 0.25) : "transparent",
        }}
      />
      {cut(label, whole ? 3 * LONGEST_LABEL : LONGEST_LABEL)} <b>{count(n)}</b>
    </button>
  );
  const kinds = CHANGED.map((kind) => [kind, scene.changes?.change.count(kind) ?? 0] as const).filter(
    ([, n]) => n,
  );
  const swatches =
    colouring.numeric || colouring.name === "changes"
      ? []
      : colouring.swatches.filter((swatch) => swatch.count);
  const problems = graph.tables.marks.some(({ notes }) => notes)
    ? graph.all().filter((node) => problemsOf(graph.mark(node)).length).length
    : 0;
  return (
    <footer style={{ position: "relative" }}>
      <section class="legend" aria-label="Legend">
        {colouring.numeric && <Ramp colouring={colouring} store={store} />}
        {swatches.length + kinds.length + problems > 0 && (
          <span class="muted" style={{ marginLeft: 4 }}>
            Nodes:
          </span>
        )}
        <Categories key={colouring.name} swatches={swatches}>
          {(s, whole) => entry(s.label, s.count, s.color(theme), s.query, true, whole)}
        </Categories>
        {kinds.map(([kind, n]) =>
          entry(
            capitalised(kind),
            n,
            theme[kind],
            `is:${kind}`,
            colouring.name === "changes" && kind !== "removed",
          ),
        )}
        {problems > 0 && entry("Problems", problems, theme.note, "is:problem", false)}
      </section>
      {shown.baseline !== undefined && <ChangeControls store={store} shown={shown} />}
      <span class="spacer" />
      <span class="muted">{text}</span>
    </footer>
  );
}

interface CategoriesProps {
  swatches: Swatch[];
  children(swatch: Swatch, whole: boolean): ComponentChildren;
}

/** The categories that fit in the bar, and a button that lists them all. */
function Categories({ swatches, children: entry }: CategoriesProps) {
  const open = useSignal(false);
  const fitting = (room: number) => {
    let used = 0;
    return swatches.filter(({ label }) => {
      used += Math.min(label.length, LONGEST_LABEL) + 8;
      return used <= room;
    });
  };
  const inBar = fitting(ROOM).length < swatches.length ? fitting(ROOM / 2) : swatches;
  const onKeyDown = (event: KeyboardEvent) => {
    if (event.key !== "Escape") return;
    event.stopPropagation();
    open.value = false;
    (event.currentTarget as Element).querySelector("button")?.focus();
  };
  const onFocusOut = ({ currentTarget, relatedTarget }: FocusEvent) => {
    if (!(currentTarget as Element).contains(relatedTarget as Node)) open.value = false;
  };
  return (
    <>
      {inBar.map((swatch) => entry(swatch, false))}
      {inBar.length < swatches.length && (
        <span role="none" onKeyDown={onKeyDown} onFocusOut={onFocusOut}>
          <button
            type="button"
            class="plain"
            aria-expanded={open.value}
            onClick={() => (open.value = !open.value)}
          >
            and {count(swatches.length - inBar.length)} more
          </button>
          {open.value && (
            <div
              class="popup"
              role="dialog"
              aria-label="All categories"
              tabIndex={-1}
              style={{ bottom: "100%", left: 8, maxWidth: "90%", maxHeight: 240, overflow: "auto" }}
            >
              {swatches.map((swatch) => entry(swatch, true))}
            </div>
          )}
        </span>
      )}
    </>
  );
}

function Ramp({ colouring, store }: { colouring: Colouring; store: Store }) {
  const theme = store.theme.value;
  const steps = colouring.swatches.slice(0, -1);
  const odd = colouring.swatches[steps.length];
  const unknown = colouring.overlay?.unknown.length ?? 0;
  return (
    <button
      type="button"
      class="entry ramp"
      title="Show the table"
      onClick={() => (store.tab.value = "Summary")}
    >
      <b>{colouring.name}</b> {steps[0].label}
      <span>
        {steps.map((step, index) => (
          <i key={index} style={{ background: step.color(theme) }} />
        ))}
      </span>
      {steps[steps.length - 1].label}
      {odd.count > 0 && <span style={{ color: theme.note }}>{count(odd.count)} not finite</span>}
      {unknown > 0 && <span class="muted">{count(unknown)} unknown</span>}
    </button>
  );
}

function ChangeControls({ store, shown }: { store: Store; shown: Staged }) {
  const { graphs } = store.manifest.value;
  const only = shown.focus?.ids === "changes";
  return (
    <span class="changes">
      <label class="choice">
        since
        <select
          aria-label="Baseline"
          value={shown.baseline}
          onChange={(e) => store.change({ baseline: +e.currentTarget.value })}
        >
          {[...new Set([...store.document.ancestors(shown.stage), shown.baseline ?? 0])]
            .reverse()
            .map((stage) => (
              <option key={stage} value={stage}>
                {graphs[stage].name}
              </option>
            ))}
        </select>
      </label>
      {(only || !!shown.scene.changes?.shown.length) && (
        <>
          <Icon name="up" label="Previous change" onClick={() => store.nextChange(-1)} />
          <Icon name="down" label="Next change" onClick={() => store.nextChange(1)} />
          <button
            type="button"
            class="plain"
            aria-pressed={only}
            onClick={() => focusOn(store, only ? undefined : "changes", 1)}
          >
            Only changes
          </button>
        </>
      )}
    </span>
  );
}
