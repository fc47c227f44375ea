/** What the analyses found, worst first. Each finding leads to its node. */

import { useSignal } from "@preact/signals";
import { baseName, count, quantity } from "../../schema/format";
import type { Manifest } from "../../schema/wire";
import { ERROR, type Finding, findingsOf, judged } from "../../state/findings";
import { nodesOf } from "../../state/showing";
import type { Store } from "../../state/store";
import { breakable, Some, useLoaded } from "./parts";

const SIGNS = { error: "✖", warning: "▲", info: "•" };

export function Findings({ store }: { store: Store }) {
  const manifest = store.manifest.value;
  const { tolerance } = store.view.value;
  const shown = store.inspected.value;
  const peak = shown && manifest.graphs[shown.stage].peak_bytes;
  const saved = findingsOf(manifest, shown?.graph);
  const anew = useLoaded(
    store,
    async () => (tolerance === undefined ? undefined : judged(store.document, saved, tolerance)),
    [tolerance, manifest],
  );
  const findings = anew ?? saved;
  const problems = findings.filter(({ severity }) => severity !== "info").length;
  const first = Math.min(Math.max(problems, 2), 4);
  const checked = coverage(manifest, findings.slice(0, first));
  const clicked = useSignal<Finding | undefined>(undefined);
  const isSelected = ({ graph, nodes }: Finding) =>
    graph === shown?.stage && !!shown?.nodes.some((node) => nodes?.includes(shown.graph.id(node)));
  // The same finding is a new object after each update from the kernel.
  const chosen = findings.find(
    ({ title, graph }) => title === clicked.value?.title && graph === clicked.value.graph,
  );
  const open =
    chosen && (!chosen.nodes?.length || isSelected(chosen))
      ? chosen
      : (findings.find(isSelected) ?? (problems && !shown?.nodes.length ? findings[0] : undefined));
  // Where the open finding has no advice, the next may know the cause.
  const advising =
    open && !open.advice ? findings.find(({ advice, severity }) => advice && severity !== "info") : undefined;
  const choose = (finding: Finding) => {
    clicked.value = finding;
    store.showFinding(finding);
  };
  return (
    <section class="findings" role="region" aria-label="Findings">
      <h3>Findings{findings.length > first && <span>{findings.length} in all</span>}</h3>
      {!problems && (
        <p>
          {manifest.findings
            ? "No problem was found."
            : "Run the cell again to list them. fxviz 0.1 saved none."}
        </p>
      )}
      <ul>
        <Some items={findings} first={first} wrap={(more) => <li>{more}</li>}>
          {(finding, i) => (
            <Item
              key={i}
              store={store}
              finding={finding}
              open={finding === open}
              advises={finding === advising}
              choose={choose}
            />
          )}
        </Some>
      </ul>
      <p class="muted">
        {[...(manifest.headlines ?? []), peak && `${quantity(peak, "B")} at the peak`]
          .filter(Boolean)
          .join(" · ")}
      </p>
      {checked && <p class="muted coverage">{checked}</p>}
      <FirstNaN store={store} />
      {manifest.graphs.some(({ overlays }) => overlays.some(({ name }) => name === ERROR)) && (
        <Tolerance store={store} />
      )}
    </section>
  );
}

interface ItemProps {
  store: Store;
  finding: Finding;
  open: boolean;
  advises: boolean;
  choose(finding: Finding): void;
}

function Item({ store, finding, open, advises, choose }: ItemProps) {
  const { severity, title, detail, advice, source, graph, nodes = [] } = finding;
  const next = async () => {
    const found = nodesOf(await store.document.graph(graph as number), nodes);
    store.cycle(found, 1, false, false, graph as number);
  };
  return (
    <li class={severity} aria-current={open}>
      <button type="button" class="finding" aria-expanded={open} onClick={() => choose(finding)}>
        <i role="img" aria-label={severity}>
          {SIGNS[severity]}
        </i>
        <span class="title">{breakable(title)}</span>{" "}
        {source && (
          <span class="where muted" title={source[0]}>
            {baseName(source[0])}:{source[1]}
          </span>
        )}
      </button>
      {advises && <p>{breakable(advice)}</p>}
      {open && (
        <>
          {source?.[3] && <code>{source[3]}</code>}
          {detail && <p class="muted reason">{breakable(detail)}</p>}
          {advice && <p>{breakable(advice)}</p>}
          {nodes.length > 1 && (
            <button type="button" class="link" onClick={next}>
              Next of {count(nodes.length, "node")}
            </button>
          )}
        </>
      )}
    </li>
  );
}

/** Says how much of the numbers a run compared, so that a short list is not read as a proof. */
function coverage({ graphs, changes }: Manifest, inSight: Finding[]): string {
  if (inSight.some(({ severity }) => severity === "error")) return "";
  const states = graphs.map(({ ruling }) => ruling?.state);
  const unchecked = "The numbers were not checked";
  if (!states.some(Boolean)) return inSight.some(({ title }) => title.startsWith(unchecked)) ? "" : unchecked;
  // A stage that was taken from another Document may agree with a reference that is not here.
  const compared = states.filter((state) => state === "agrees" || state === "differs").length;
  if (!compared || (changes.length && !states.includes("reference") && !states[0]))
    return "No stages compared";
  const unrun = states.filter((state) => !state || state === "skipped" || state === "failed").length;
  return `Numbers agree${unrun ? `, with ${count(unrun, "stage")} not run` : ""}`;
}

function FirstNaN({ store }: { store: Store }) {
  const shown = store.main.shown.value;
  const entry = store.manifest.value.graphs[shown?.stage ?? -1]?.overlays.find(
    ({ name }) => name === "nan_count",
  );
  const first = useLoaded(store, async () => {
    const values = entry && (await store.document.overlay(entry)).values;
    return values && shown?.flow.nodes.find((node) => values.get(node));
  }, [entry, shown?.flow]);
  if (first === undefined) return null;
  return (
    <button type="button" class="link" onClick={() => store.select([first])}>
      First NaN: {shown?.graph.name(first)}
    </button>
  );
}

function Tolerance({ store }: { store: Store }) {
  const { tolerance } = store.view.value;
  const typed = useSignal("");
  const parse = (text: string) => (text.trim() ? Number(text) : undefined);
  const isBad = (number = 0) => !(number >= 0 && Number.isFinite(number));
  const refused = isBad(parse(typed.value));
  const take = (text: string) => {
    typed.value = text;
    if (!isBad(parse(text))) store.change({ tolerance: parse(text) });
  };
  return (
    <label class="tolerance muted">
      Tolerance
      <input
        aria-label={`Tolerance of ${ERROR}`}
        placeholder="as run"
        value={refused || parse(typed.value) === tolerance ? typed.value : (tolerance ?? "")}
        aria-invalid={refused}
        onInput={(event) => take(event.currentTarget.value)}
      />
      {refused && <span role="alert">Enter a number that is 0 or more.</span>}
    </label>
  );
}
