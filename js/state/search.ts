/** Finds nodes by text, regular expression and filters. Every term of a query must hold. */

import { CHECK, DRAWN } from "../scene/hiding";
import type { Details } from "../schema/details";
import { shortDtype } from "../schema/format";
import { type Graph, problemsOf } from "../schema/graph";
import type { Staged } from "./staging";

type Test = (node: number) => boolean;

export interface Found {
  /** The graph that was searched. Its numbers mean nothing in another. */
  graph?: Graph;
  nodes: number[];
  error?: string;
}

const TERM = /(?:\w+:)?(?:\/(?:\\.|[^/\\])+\/(?=\s|$)|"(?:\\.|[^"\\])*")|\S+/g;
const LINE = /^(.+\.\w+|.*[<[/\\].*):(\d+)$|^(.+\.py)$/;
const FILTERS = "op:, module:, dtype:, shape:, kind:, value: or is:";

export function needsDetails(query: string): boolean {
  return (query.match(TERM) ?? []).some((term) => LINE.test(term));
}

export function search(query: string, staged: Staged, details?: Details): Found {
  const { graph, flow } = staged;
  const terms = query.match(TERM) ?? [];
  if (!terms.length) return { nodes: [] };
  const wanted = query.trim();
  const exact: number[] = [];
  const ranks: number[][] = [[], [], []];
  let error: string | undefined;
  const run = (loosely: boolean) => {
    let tests: Test[] = [() => false];
    try {
      tests = terms.map((term) => testOf(term, staged, details, loosely));
    } catch (problem) {
      if (!loosely) error = (problem as Error).message;
    }
    for (let node = 0; node < graph.size; node++) {
      if (graph.id(node) === wanted) exact.unshift(node);
      else if (graph.holder[node] >= 0 && graph.name(node) === wanted)
        ranks[flow.hiding.state[node] === DRAWN ? 0 : 2].push(node);
      else if (tests.every((test) => test(node))) ranks[flow.hiding.state[node] === DRAWN ? 1 : 2].push(node);
    }
    return exact.concat(...ranks);
  };
  let nodes = run(false);
  // Text that finds nothing as it stands may be a regular expression without its slashes.
  if (!nodes.length && !error && /[\\^$*+?|[(]/.test(query)) nodes = run(true);
  return { graph, nodes, error: nodes.length ? undefined : error };
}

/** Quotes ask for the whole text, and slashes for a regular expression. */
function matcher(pattern: string, loosely: boolean): (text: string) => boolean {
  if (/^".*"$/s.test(pattern)) {
    const whole = pattern.slice(1, -1).replace(/\\(.)/g, "$1");
    return (text) => text === whole;
  }
  const slashed = /^\/.+\/$/.test(pattern);
  if (slashed || loosely) {
    const expression = new RegExp(slashed ? pattern.slice(1, -1) : pattern, "i");
    return (text) => expression.test(text);
  }
  const lower = pattern.toLowerCase();
  return (text) => text.toLowerCase().includes(lower);
}

function testOf(term: string, staged: Staged, details: Details | undefined, loosely: boolean): Test {
  const { graph } = staged;
  const line = LINE.exec(term);
  if (line && !/^(op|module|value):/.test(term)) {
    const file = line[1] ?? line[3];
    return (node) =>
      !!details?.frames(node).some((frame) => frame[0].endsWith(file) && (!line[2] || frame[1] === +line[2]));
  }
  const [, filter, pattern] = /^(?:([a-z]+):(?!:))?(.*)$/s.exec(term) as string[];
  const matches = matcher(pattern, loosely);
  const isCall = (node: number) => !["input", "weight", "body"].includes(graph.look(node).form);
  switch (filter) {
    case undefined:
      return (node) =>
        matches(graph.name(node)) ||
        matches(graph.op(node).target) ||
        matches(graph.look(node).label) ||
        matches(graph.module(node));
    case "op":
      return (node) =>
        graph.op(node).op === pattern ||
        (isCall(node) && (matches(graph.op(node).target) || matches(graph.look(node).label)));
    case "module":
      return moduleTest(graph, pattern, matches);
    case "kind":
      return (node) => matches(graph.look(node).family ?? "");
    case "dtype":
      return (node) =>
        graph
          .outputs(node)
          .some(({ dtype }) => !!dtype && (dtype.startsWith(pattern) || shortDtype(dtype) === pattern));
    case "shape":
      return shapeTest(graph, pattern);
    case "value":
      return (node) => matches(String(staged.colouring.overlay?.values.get(node) ?? ""));
    case "is":
      return stateTest(pattern.toLowerCase(), staged);
    default:
      throw new Error(`There is no filter “${filter}:”. Use ${FILTERS}`);
  }
}

/** `layers.1` must not find `layers.10`. A module's class counts too. */
function moduleTest(graph: Graph, pattern: string, matches: (text: string) => boolean): Test {
  const { scopes } = graph.tables;
  const numbered = /^[\w.]*\d$/.test(pattern);
  const found: boolean[] = [];
  for (const [parent, path, type] of scopes) {
    const named = numbered ? `${path}.`.includes(`${pattern}.`) : matches(path);
    found.push(named || (!!path && matches(type?.split(".").pop() ?? "")) || !!found[parent ?? -1]);
  }
  return (node) => !!found[graph.scope(node)];
}

/** `shape:2x12x64` is a whole shape, in which `*` is any size. `shape:64` is any that has one. */
function shapeTest(graph: Graph, pattern: string): Test {
  const sizes = pattern
    .replace(/^[[(]|[\])]$/g, "")
    .split(/[x×,]/)
    .filter(Boolean);
  const same = (size: number | string, wanted: string) => wanted === "*" || String(size) === wanted;
  const fits = (shape: (number | string)[]) =>
    /^\w+$/.test(pattern) && sizes.length === 1
      ? shape.some((size) => same(size, sizes[0]))
      : shape.length === sizes.length && shape.every((size, i) => same(size, sizes[i]));
  return (node) => graph.outputs(node).some(({ shape }) => !!shape && fits(shape));
}

/** A parameter that nothing reads. Export lists a tied weight under each of its names, and reads one. */
export function isUnused(graph: Graph, node: number): boolean {
  return graph.op(node).role === "parameter" && !graph.users(node).length;
}

function stateTest(state: string, { graph, scene, flow }: Staged): Test {
  const kind = (node: number) => (scene.changes?.byHost.get(node) ?? []).map((link) => link.kind as string);
  if (["delegated", "fallback", "partial", "unknown"].includes(state))
    return (node) => graph.mark(node).status === state;
  if (["replaced", "added", "modified", "removed"].includes(state))
    return (node) => kind(node).includes(state);
  if (["input", "parameter", "buffer", "constant", "mutation", "output"].includes(state))
    return (node) => graph.op(node).role === state;
  if (state === "unused") return (node) => isUnused(graph, node);
  if (state === "weighted") return (node) => !!graph.look(node).weights;
  if (state === "changed") return (node) => kind(node).length > 0;
  if (state === "problem") return (node) => problemsOf(graph.mark(node)).length > 0;
  if (state === "assert") return (node) => flow.hiding.state[node] === CHECK;
  throw new Error(
    "After “is:” comes a status (fallback), a change (replaced), a role (parameter), changed or problem.",
  );
}
