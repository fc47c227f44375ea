/** How a node's target, arguments and output differ from those of the node that it was. */

import type { Change } from "../../schema/change";
import { argumentText, type Details } from "../../schema/details";
import { valueText } from "../../schema/format";
import type { Graph } from "../../schema/graph";

interface Version {
  graph: Graph;
  details: Details;
  node: number;
}

export interface Difference {
  name: string;
  before?: string;
  after?: string;
}

function facets({ graph, details, node }: Version, other: Version, nameOf?: (used: number) => string) {
  const { target } = graph.op(node);
  // Printed text numbers its arguments, which the other graph may have names for.
  const theirs = target === other.graph.op(other.node).target ? other.details.args(other.node) : [];
  const args = details.args(node).map(([arg, pieces], place) => {
    const name = (arg === `arg${place}` && theirs[place]?.[0]) || arg;
    return [name, argumentText(graph, node, pieces, nameOf)] as const;
  });
  return new Map([["target", target], ...args, ["output", graph.outputs(node).map(valueText).join(", ")]]);
}

export function differences(old: Version, now: Version, change: Change): Difference[] {
  const [before, after] = [facets(old, now), facets(now, old)];
  // An input that only got another name is no difference.
  const renamed = facets(old, now, (used) => {
    const link = change.from(used);
    const same = link.kind === "kept" || link.kind === "modified";
    return same ? now.graph.name(link.after[0]) : old.graph.name(used);
  });
  return [...new Set([...before.keys(), ...after.keys()])]
    .filter((name) => renamed.get(name) !== after.get(name))
    .map((name) => ({ name, before: before.get(name), after: after.get(name) }));
}
