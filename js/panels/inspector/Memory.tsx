/** Memory along the program, what is alive at the peak, and a memory plan by lifetime and offset. */

import { useMemo } from "preact/hooks";
import { groupBy } from "../../scene/group";
import type { Overlay } from "../../schema/document";
import { quantity, shortModule } from "../../schema/format";
import type { MemoryUse, Slot } from "../../schema/wire";
import type { Shown } from "../../state/pane";
import type { Store } from "../../state/store";
import { AlongPlot } from "./AlongPlot";
import { Chart } from "./Plots";
import { NodeLink, Notes, Row, Section, Some } from "./parts";

interface Props {
  store: Store;
  shown: Shown;
}

/** A plan may have too many tensors to draw. The smallest are then thinner than a pixel anyway. */
const MOST_SLOTS = 3000;

export function Memory({ store, shown, use, results }: Props & { use: MemoryUse; results?: Overlay }) {
  const { graph } = shown;
  const { peak_bytes, steps, live, alive, notes } = use;
  const lines = useMemo(() => {
    let node = 0;
    const values = new Map<number, number>();
    steps.forEach((step, i) => {
      node += step;
      values.set(node, live[i]);
    });
    return [...(results ? [results] : []), { name: "inputs and results", unit: "B", values }];
  }, [use, results]);
  return (
    <Section
      title="Memory"
      aside={peak_bytes === null ? "unknown" : `${quantity(peak_bytes, "B")} at the peak`}
      deferred
    >
      {live.length > 0 && <AlongPlot store={store} shown={shown} overlays={lines} />}
      {alive.length > 0 && <h3>Alive at the peak</h3>}
      <Some items={alive} first={5}>
        {([node, bytes]) => (
          <div class="bar" key={node} style={{ "--share": `${(100 * bytes) / (peak_bytes as number)}%` }}>
            <Row aside={quantity(bytes, "B")}>
              <NodeLink store={store} graph={graph} node={node} keepTab />{" "}
              <span class="muted small">{shortModule(graph.module(node))}</span>
            </Row>
          </div>
        )}
      </Some>
      <Notes notes={notes} />
    </Section>
  );
}

/** One chart for each arena, with the program across and the offset upwards. */
export function MemoryPlan({ store, shown: { graph, nodes, stage }, plan }: Props & { plan: Slot[] }) {
  const arenas = useMemo(() => {
    // Only the steps at which something changes take room, so a delegate is as wide as an op.
    const times = [...new Set(plan.flatMap((slot) => [slot[4], slot[5]]))].sort((a, b) => a - b);
    const x = new Map(times.map((time, i) => [time, i]));
    return groupBy(plan, ([, arena]) => arena).map((slots) => ({
      x: (time: number) => x.get(time) as number,
      width: times.length,
      top: slots.reduce((most, [, , offset, bytes]) => Math.max(most, offset + bytes), 1),
      slots: slots.sort((a, b) => b[3] - a[3]).slice(0, MOST_SLOTS),
    }));
  }, [plan]);
  return arenas.map(({ x, width, top, slots }) => (
    <Chart
      key={slots[0][1]}
      title={`Arena ${slots[0][1]} by lifetime and offset`}
      width={width}
      height={100}
      axis={["first op", `arena ${slots[0][1]}, from 0 up to ${quantity(top, "B")}`, "last op"]}
      style={{ height: 150 }}
    >
      {slots.map(([node, , offset, bytes, start, end], i) => (
        // biome-ignore lint/a11y/noStaticElementInteractions: the tables lead to the same nodes
        <rect
          key={i}
          aria-current={nodes.includes(node)}
          x={x(start)}
          y={100 - (100 * (offset + bytes)) / top}
          width={x(end) - x(start) + 1}
          height={(100 * bytes) / top}
          onClick={() => store.select([node], stage, true)}
        >
          <title>{`${graph.name(node)}: ${quantity(bytes, "B")} at offset ${offset}`}</title>
        </rect>
      ))}
    </Chart>
  ));
}
