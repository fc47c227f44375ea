/** The graph's listing, a line for each node. */

import { argumentText, type Details } from "../../schema/details";
import { valueText } from "../../schema/format";
import type { Graph } from "../../schema/graph";
import { LongList } from "../LongList";
import type { NodeProps } from "./NodeTab";

function statement(graph: Graph, details: Details, node: number): string {
  const { op, target, role } = graph.op(node);
  const args = details.args(node).map(([arg, pieces], i) => {
    const text = argumentText(graph, node, pieces);
    const bare = !i || /^arg\d|]$/.test(arg) || pieces.some((piece) => typeof piece === "number");
    return bare ? text : `${arg}=${text}`;
  });
  if (op === "output") return `return ${args}`;
  if (op === "placeholder") return ` = <${role}>`;
  if (op === "call_method") return ` = ${args[0]}.${target}(${args.slice(1).join(", ")})`;
  if (op === "get_attr") return ` = self.${target}`;
  return ` = ${op === "call_module" ? "self." : ""}${target}(${args.join(", ")})`;
}

export function CodeTab({ store, shown, details }: Omit<Required<NodeProps>, "node">) {
  const { graph, nodes } = shown;
  const depthOf = (node: number): number =>
    graph.holder[node] < 0 ? 0 : 1 + depthOf(graph.subgraphs[graph.holder[node]].caller);
  return (
    <LongList count={graph.size} line={19} current={nodes.at(-1) ?? -1}>
      {(node) => (
        <button
          type="button"
          class="line"
          aria-current={nodes.includes(node)}
          onClick={() => store.select([node], shown.stage)}
        >
          {"    ".repeat(depthOf(node))}
          {graph.op(node).op !== "output" && <b>{graph.name(node)}</b>}
          {statement(graph, details, node)}
          {graph.outputs(node).length > 0 && (
            <span class="muted">{`  # ${graph.outputs(node).slice(0, 4).map(valueText).join(", ")}`}</span>
          )}
        </button>
      )}
    </LongList>
  );
}
