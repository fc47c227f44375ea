/** Overlays of one unit along the model: decibels, or live bytes. A click goes to the node under the pointer. */

import { useSignal } from "@preact/signals";
import { useMemo } from "preact/hooks";
import { combined } from "../../draw/overlays";
import type { Overlay } from "../../schema/document";
import { quantity, shortModule } from "../../schema/format";
import type { Shown } from "../../state/pane";
import type { Store } from "../../state/store";
import { Chart } from "./Plots";
import { NodeLink, Row } from "./parts";

type Line = Pick<Overlay, "name" | "unit" | "values">;

export function AlongPlot({ store, shown, overlays }: { store: Store; shown: Shown; overlays: Line[] }) {
  const { graph } = shown;
  const { unit } = overlays[0];
  const isNoise = unit === "dB";
  const pointed = useSignal<number | undefined>(undefined);
  const { nodes, low, high, paths, worst } = useMemo(() => plotted(overlays, isNoise), [overlays]);
  const under = (event: MouseEvent) => {
    const { left, width } = (event.currentTarget as Element).getBoundingClientRect();
    return Math.min(Math.floor(((event.clientX - left) / width) * nodes.length), nodes.length - 1);
  };
  const chosen = nodes.indexOf(shown.nodes[0]);
  const at =
    nodes[pointed.value ?? -1] !== undefined ? (pointed.value as number) : chosen < 0 ? worst : chosen;
  const node = nodes[at];
  const { categories } = store.theme.value;
  return (
    <>
      <Chart
        title={isNoise ? "Decibels along the model" : "Live bytes along the program"}
        width={nodes.length}
        height={100}
        axis={["first", `${quantity(low, isNoise ? "" : unit)} to ${quantity(high, unit)}`, "last"]}
        style={{ cursor: "pointer", height: 110 }}
        onPointerMove={(event) => (pointed.value = under(event))}
        onPointerLeave={() => (pointed.value = undefined)}
        onClick={(event) => store.select([nodes[under(event)]], store.stageOf(graph), true)}
      >
        <path d={`M${at + 0.5} 0v100`} stroke="var(--outline)" />
        {paths.map((points, i) => (
          <g key={i} stroke={categories[i % categories.length]} stroke-linecap="round">
            <path d={`M${points.join("L")}`} stroke-width="1.5" />
            {isNoise && <path d={`M${points.join("h0M")}h0`} stroke-width="4" />}
          </g>
        ))}
      </Chart>
      <Row aside={shortModule(graph.module(node))}>
        {at === worst && (isNoise ? "Lowest: " : "Peak: ")}
        <NodeLink store={store} graph={graph} node={node} keepTab />
      </Row>
      {overlays.map(({ name, values }, i) => (
        <Row key={name} aside={values.has(node) && quantity(values.get(node) as number, unit)}>
          <span style={{ color: categories[i % categories.length] }}>●</span> {name}
        </Row>
      ))}
    </>
  );
}

/** An infinite value lies on the chart's edge, beyond every finite one. A NaN lies at the bottom. */
function plotted(overlays: Line[], isNoise: boolean) {
  const lines = overlays.map(({ values }) => [...values] as [number, number][]);
  const nodes = [...new Set(lines.flat().map(([node]) => node))].sort((a, b) => a - b);
  const places = new Map(nodes.map((node, place) => [node, place]));
  const finite = lines.flat().flatMap(([, value]) => (Number.isFinite(value) ? value : []));
  const [low, high] = (["min", "max"] as const).map((end) =>
    end === "min" && !isNoise
      ? 0
      : combined(finite.length ? finite : lines[0].map(([, value]) => value), end),
  );
  const y = (value: number) =>
    Number.isFinite(value) ? 88 - (76 * (value - low)) / (high - low || 1) : value > 0 ? 2 : 98;
  const paths = lines.map((line) =>
    line.map(([node, value]) => `${(places.get(node) as number) + 0.5} ${y(value)}`),
  );
  // The last overlay is the newest, and of a run's two it is each layer's own noise.
  const [worst] = lines[lines.length - 1].reduce((a, b) =>
    (isNoise ? y(b[1]) > y(a[1]) : b[1] > a[1]) ? b : a,
  );
  return { nodes, low, high, paths, worst: places.get(worst) as number };
}
