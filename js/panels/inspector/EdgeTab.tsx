/** What the selected edge carries, and between which ops. */

import type { Scene } from "../../scene/scene";
import { bytesOf, count, quantity, shortModule, valueText } from "../../schema/format";
import type { Graph } from "../../schema/graph";
import type { Shown } from "../../state/pane";
import type { Store } from "../../state/store";
import { NodeLink, Row, Section, Some } from "./parts";

interface Props {
  store: Store;
  shown: Shown;
}

export function EdgeTab({ store, shown }: Props) {
  const values = [...(shown.edge ?? [])];
  return (
    <div key={String(values)}>
      <h2>{values.length > 1 ? `Edge with ${count(values.length, "value")}` : "Edge"}</h2>
      <Some items={values} first={4}>
        {(value) => <Carried key={value} store={store} shown={shown} value={value} />}
      </Some>
    </div>
  );
}

function Carried({ store, shown, value }: Props & { value: number }) {
  const { flow } = shown.scene;
  const { graph } = flow;
  const { node, output, via } = flow.carried(value);
  const outputs = graph.outputs(node);
  const tensors = output === null ? outputs : outputs.slice(output, output + 1);
  const { maker, views, users } = endsOf(shown.scene, value);
  const row = (name: string, other: number, aside = shortModule(graph.module(other))) => (
    <Row key={other} name={name} aside={aside}>
      <NodeLink store={store} graph={graph} node={other} />
    </Row>
  );
  return (
    <Section title={outputs.length > 1 && output !== null ? `Carries output ${output}` : "Carries"}>
      <Some items={tensors}>
        {(tensor, i) => {
          const bytes = bytesOf(tensor);
          return (
            <Row
              key={i}
              name={tensor.shape ? "Tensor" : "Value"}
              aside={tensor.shape && (bytes === undefined ? "size unknown" : quantity(bytes, "B"))}
            >
              {valueText(tensor)}
            </Row>
          );
        }}
      </Some>
      {row("Made by", maker)}
      <Some items={views}>{(view) => row("Viewed by", view, valueText(graph.outputs(view)[0]))}</Some>
      {via >= 0 && row("Through", via, graph.look(via).caption ?? "")}
      <Some items={users}>{(user) => row("Used by", user)}</Some>
      {graph.tables.marks.some(({ status }) => status) && (
        <Row name="Border">{crossings(graph, maker, [...views, ...users])}</Row>
      )}
    </Section>
  );
}

/** The nodes at the two ends of a value's edges, beyond the views that fold into them. */
function endsOf({ flow, tree }: Scene, value: number) {
  const isView = (op: number) => op >= 0 && !!tree.folding?.folds(op);
  const before: number[] = [];
  let made = value;
  for (; isView(flow.source(made)); made = flow.value[flow.first[flow.source(made)]])
    before.unshift(flow.source(made));
  const after = new Set(flow.to.filter((_, e) => flow.value[e] === value));
  for (const op of after) if (isView(op)) for (const e of flow.edgesFrom(op)) after.add(flow.to[e]);
  const [views, users] = [true, false].map((wanted) =>
    [...before, ...after].filter((op) => isView(op) === wanted).map((op) => flow.nodes[op]),
  );
  return { maker: flow.carried(made).node, views, users };
}

/** Says which partitions a value leaves and enters. */
function crossings(graph: Graph, maker: number, users: number[]): string {
  if ([maker, ...users].some((node) => /partial|unknown/.test(graph.mark(node).status ?? "")))
    return "Unknown, since an op at one end is not wholly in or outside a partition.";
  const from = graph.partitionName(maker);
  const others = [...new Set(users.map((user) => graph.partitionName(user)))].filter((to) => to !== from);
  if (!others.length) return `It crosses none, and stays ${from ? `in ${from}` : "outside the partitions"}.`;
  const entered = others.filter(Boolean).join(", ");
  return `It crosses a border: it ${[from && `leaves ${from}`, entered && `enters ${entered}`].filter(Boolean).join(" and ")}.`;
}
