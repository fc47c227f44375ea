/** The tables behind the findings, closed at first. Each figure leads into the picture. */

import { useSignal } from "@preact/signals";
import { useMemo } from "preact/hooks";
import type { Overlay } from "../../schema/document";
import { count, quantity, shortDtype } from "../../schema/format";
import { VERDICTS } from "../../state/findings";
import type { Shown } from "../../state/pane";
import type { Store } from "../../state/store";
import { AlongPlot } from "./AlongPlot";
import { Block } from "./Block";
import { Memory, MemoryPlan } from "./Memory";
import { Modules } from "./Modules";
import { breakable, Link, NodeLink, OpenSections, Row, Section, Some, SortHeader, useLoaded } from "./parts";
import { briefly, rewritesOf, totalsOf } from "./totals";

/** A long category, such as a kernel's name, wraps and leaves room for the node's name. */
const CATEGORY = { width: "55%", whiteSpace: "normal", overflowWrap: "anywhere" };

export function SummaryTab({ store, shown }: { store: Store; shown: Shown }) {
  const { graph, flow, scene, colouring } = shown;
  const totals = useMemo(() => totalsOf(flow), [flow]);
  const rewrites = useMemo(() => scene.changes && rewritesOf(scene.changes, flow), [scene.changes, flow]);
  const { graphs } = store.manifest.value;
  const { ruling, overlays } = graphs[shown.stage];
  const plotted = overlays.filter(
    ({ name, unit, combine }) => (unit === "dB" || name === "live_bytes") && combine !== "count",
  );
  const lines = useLoaded(
    store,
    async () =>
      (await Promise.all(plotted.map((entry) => store.document.overlay(entry)))).filter(
        ({ values }) => values.size,
      ),
    [overlays],
  );
  const tables = useLoaded(store, () => store.document.summary(shown.stage), [
    shown.stage,
    graph.entry.summary,
  ]);
  const entry = graphs[shown.stage];
  const [modules, use] =
    useLoaded(store, () => store.document.costs(shown.stage), [entry.modules, entry.memory]) ?? [];
  const noise = useMemo(() => lines?.filter(({ unit }) => unit === "dB"), [lines]);
  const ranges = Object.entries(graph.tables.ranges);
  const counted = (text: string, n: number, most: number, query: string) => (
    <div class="bar" key={text} style={{ "--share": `${(100 * n) / most}%` }}>
      <Row aside={count(n)}>
        <Link onClick={() => store.goTo(query)}>{text}</Link>
      </Row>
    </div>
  );
  return (
    <OpenSections.Provider key={shown.stage} value={store.openSections}>
      <h2>{graph.entry.name}</h2>
      <p class="muted subtitle">
        {graph.entry.kind} · {count(graph.size, "node")}
      </p>
      {colouring.overlay && <OverlayTable store={store} shown={shown} overlay={colouring.overlay} />}
      {ruling && store.view.value.tolerance === undefined && (
        <Section title="This stage's run">
          {VERDICTS[ruling.state]}. {breakable(ruling.text)}
        </Section>
      )}
      {!!noise?.length && (
        <Section title="Along the model">
          <AlongPlot store={store} shown={shown} overlays={noise} />
        </Section>
      )}
      {modules && <Modules store={store} shown={shown} table={modules} />}
      {use && (
        <Memory store={store} shown={shown} use={use} results={lines?.find(({ unit }) => unit === "B")} />
      )}
      {tables?.map((table) =>
        table.title === "Memory plan" && use?.plan.length ? (
          <Block key={table.title} store={store} block={table} aside={quantity(use.planned_bytes ?? 0, "B")}>
            <MemoryPlan store={store} shown={shown} plan={use.plan} />
          </Block>
        ) : (
          <Block key={table.title} store={store} block={table} />
        ),
      )}
      {!!rewrites?.length && (
        <Section title="Rewrites" aside={`since ${scene.changes?.baseline.entry.name}`}>
          <Some items={rewrites} first={6}>
            {({ text, query, times, inferred }) => (
              <Row key={text} aside={`${inferred ? "≈ " : ""}${count(times, "time")}`}>
                <Link onClick={() => store.goTo(query)}>{briefly(text)}</Link>
              </Row>
            )}
          </Some>
        </Section>
      )}
      <Section title="Ops">
        <Some items={totals.ops}>
          {([label, n]) => counted(label, n, totals.ops[0][1], `op:${JSON.stringify(label)}`)}
        </Some>
      </Section>
      {totals.dtypes.length > 0 && (
        <Section title="Dtypes">
          {totals.dtypes.map(([dtype, n]) =>
            counted(shortDtype(dtype), n, totals.dtypes[0][1], `dtype:${JSON.stringify(dtype)}`),
          )}
        </Section>
      )}
      {ranges.length > 0 && (
        <Section title="Symbolic sizes">
          <Some items={ranges}>
            {([symbol, [low, high]]) => (
              <Row key={symbol} aside={`${low ?? "-∞"} to ${high ?? "∞"}`}>
                <Link onClick={() => store.goTo(`shape:${JSON.stringify(symbol)}`)}>{symbol}</Link>
              </Row>
            )}
          </Some>
        </Section>
      )}
    </OpenSections.Provider>
  );
}

function OverlayTable({
  store,
  shown: { graph, flow },
  overlay,
}: {
  store: Store;
  shown: Shown;
  overlay: Overlay;
}) {
  const order = useSignal({ column: 1, direction: -1 });
  const { column, direction } = order.value;
  const rows = useMemo(() => {
    const key = (row: [number, number | string]) =>
      column ? (Number.isNaN(row[1]) ? Number.POSITIVE_INFINITY : row[1]) : graph.name(row[0]);
    return [...overlay.values].sort((a, b) =>
      key(a) < key(b) ? -direction : key(a) > key(b) ? direction : flow.byPlace(a[0], b[0]),
    );
  }, [overlay, graph, flow, column, direction]);
  return (
    <table aria-label={overlay.name}>
      <SortHeader
        titles={["Node", overlay.name]}
        {...order.value}
        sort={(column, direction) => (order.value = { column, direction })}
      />
      <tbody>
        <Some items={rows} first={10} inTable>
          {([node, value]) => (
            <tr key={node}>
              <td>
                <NodeLink store={store} graph={graph} node={node} keepTab />{" "}
                <span class="muted small">{graph.module(node).split(".").slice(-3).join(".")}</span>
              </td>
              {typeof value === "number" ? (
                <td>{quantity(value, overlay.unit)}</td>
              ) : (
                <td style={CATEGORY}>{value}</td>
              )}
            </tr>
          )}
        </Some>
      </tbody>
    </table>
  );
}
