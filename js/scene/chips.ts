/** The words on the chips that stand for edges which are not drawn. */

import { count } from "../schema/format";
import type { Flow } from "./flow";
import { type Child, holds, opsOf } from "./group";
import type { Chip } from "./picture";
import { measure, SMALL, shorten } from "./text";

export function chip(kind: Chip["kind"], text: string, values: number[] = []): Chip {
  return { kind, text, width: measure(text, SMALL) + 16, values };
}

export function incomingChip(flow: Flow, target: Child, values: number[]): Chip {
  const here = flow.graph.module(flow.nodes[opsOf(target)[0]]);
  const names = new Set(values.map((value) => nameFrom(flow, flow.carried(value).node, here)));
  const [first, second] = names;
  const rest = names.size > 2 ? ` +${names.size - 1}` : second ? `, ${second}` : "";
  return chip("in", `↑ ${shorten(first + rest, SMALL, 150)}`, values);
}

export function outgoingChip(flow: Flow, source: Child, values: number[]): Chip {
  const users = farUsers(flow, source, values);
  const here = flow.graph.module(flow.nodes[opsOf(source)[0]]);
  const text = users.length === 1 ? nameFrom(flow, flow.nodes[users[0]], here) : count(users.length, "use");
  return chip("out", `↓ ${users.length ? shorten(text, SMALL, 150) : "more"}`, values);
}

/** The ops at the other end of an outgoing chip. */
export function farUsers(flow: Flow, source: Child, values: number[]): number[] {
  const edges = values
    .flatMap((value) => Array.from(flow.edgesFrom(flow.source(value))).filter((e) => flow.value[e] === value))
    .filter((e) => typeof source === "number" || !holds(source, flow.to[e]));
  const long = edges.filter((e) => flow.long[e]);
  return [...new Set((long.length ? long : edges).map((e) => flow.to[e]))];
}

/** A node in another module goes by that module's name, which says more than its own. */
function nameFrom({ graph }: Flow, node: number, here: string): string {
  const module = graph.module(node);
  if (!module || `${here}.`.startsWith(`${module}.`) || graph.look(node).form !== "op")
    // An edge op's name, such as "aten_expand_copy_default_1", is long for what it says.
    return graph.name(node).replace(/^aten_(.+)_default/, "$1");
  const [theirs, ours] = [module.split("."), here.split(".")];
  const parting = theirs.findIndex((part, i) => part !== ours[i]);
  return theirs.slice(Math.max(parting, theirs.length - 2)).join(".");
}
