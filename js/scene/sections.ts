/**
 * Gathers loose ops into sections: those that only prepare masks and positions, the glue between
 * large groups, and the parts of a list that is too long to read, cut where few edges cross.
 */

import { shortModule } from "../schema/format";
import type { Flow } from "./flow";
import { type Child, Group, holds, isLoose, opsOf, sizeOf } from "./group";
import { type Place, relative } from "./places";
import { NAMELESS, span } from "./repeats";
import { HEAVY, type Work } from "./work";

const MOST_CHILDREN = 100;
const SECTIONS = 10;
const LEAST_SECTION = 24;
/** Beside a stack or large modules, this many loose ops in a row are glue, and are set aside. */
const LEAST_GLUE = 6;
const LEAST_STEM = 5;
/** More boxes than this in a row do not fit a screen. */
const LONG_LIST = 14;
const LEAST_PREPARATION = 4;
/** In a group of no more ops than this, nothing is set aside as preparation. */
const SMALL_GROUP = 24;
const WORK = [...HEAVY, "normalisation", "activation"];

/** Brings the ops and modules that no parameter has touched into one section, wherever they stand. */
export function gatherPreparation(flow: Flow, children: Child[], place: Place, { learned }: Work): Child[] {
  const prepares = (child: Child) =>
    typeof child === "number"
      ? isOp(flow, child) && !learned[child]
      : ["module", "stack", "origin"].includes(child.kind) && child.ops.every((op) => !learned[op]);
  const size = children.reduce((sum: number, child) => sum + sizeOf(child), 0);
  const candidates = size > SMALL_GROUP ? children.filter(prepares) : [];
  if (candidates.length < LEAST_PREPARATION) return children;
  const working = (child: Child) =>
    typeof child === "number" ? learned[child] : child.ops.some((op) => learned[op]);
  return children.some(working) ? setUp(flow, children, place, prepares, "input setup") : children;
}

/** Where that section has modules, its other ops get one of their own, which a depth leaves closed. */
export function gatherLooseSetup(flow: Flow, children: Child[], place: Place): Child[] {
  const isWorthIt = children.filter(isLoose).length > LONG_LIST && !children.every(isLoose);
  return isWorthIt ? setUp(flow, children, place, isLoose, "other setup") : children;
}

/** Makes a section of the children that pass a test, as far as that forms no cycle. */
function setUp(
  flow: Flow,
  children: Child[],
  place: Place,
  prepares: (child: Child) => boolean,
  title: string,
): Child[] {
  const end = children.findLastIndex(prepares) + 1;

  const [before, parts, after]: Child[][] = [[], [], []];
  // What an op follows: 1 for the section, and 2 for something outside it that follows it in turn.
  const follows = new Uint8Array(flow.nodes.length);
  for (const child of children.slice(0, end)) {
    const ops = opsOf(child);
    let most = 0;
    for (let i = 0; i < ops.length; i++) {
      for (let e = flow.first[ops[i]]; e < flow.first[ops[i] + 1]; e++)
        most = Math.max(most, follows[flow.from[e]] ?? 0);
    }
    const list = prepares(child) && most < 2 ? parts : most ? after : before;
    list.push(child);
    for (let i = 0; list !== before && i < ops.length; i++) follows[ops[i]] = list === parts ? 1 : 2;
  }
  if (parts.length < LEAST_PREPARATION) return children;
  const group = Group.of("section", title, "", place, parts);
  group.prepares = true;
  // It stands as early as it can, so that it does not part the ops round it.
  const sources = Array.from(group.ops).flatMap((op) => flow.from.slice(flow.first[op], flow.first[op + 1]));
  const outside = [...new Set(sources)].filter((op) => !follows[op]);
  const isInput = (child: Child) => typeof child === "number" && !isOp(flow, child);
  const at = before.findLastIndex((child) => outside.some((op) => holds(child, op)) || isInput(child)) + 1;
  return before.slice(0, at).concat(group, before.slice(at), after, children.slice(end));
}

export function cutSections(flow: Flow, children: Child[], place: Place, inSection: boolean): Child[] {
  const total = children.reduce((sum: number, child) => sum + sizeOf(child), 0);
  const loose = children.reduce((sum: number, child) => sum + (isLoose(child) ? sizeOf(child) : 0), 0);
  const stacked = children.some((child) => typeof child !== "number" && child.kind === "stack");
  let short = children;
  if (!inSection && loose * (stacked ? 2 : 5) < total) {
    const long =
      children.filter((child) => typeof child !== "number" || isOp(flow, child)).length > LONG_LIST &&
      children.some((child) => typeof child !== "number" && child.kind === "module");
    short =
      long || (stacked && place.kind === "module")
        ? gatherStems(flow, children, place)
        : gatherGlue(flow, children, place);
  }
  if (short.length <= MOST_CHILDREN) return short;

  const crossing = crossings(flow, short);
  const size = Math.max(LEAST_SECTION, Math.ceil(short.length / SECTIONS));
  const result: Child[] = [];
  for (let start = 0, end = 0; start < short.length; start = end) {
    const ideal = start + size;
    const cost = (cut: number) => crossing[cut] + Math.abs(cut - ideal) / size;
    end = ideal + size / 2 < short.length ? ideal : short.length;
    for (let cut = ideal - (size >> 2); end < short.length && cut <= ideal + (size >> 2); cut++) {
      if (cost(cut) < cost(end)) end = cut;
    }
    result.push(...section(flow, short.slice(start, end), place));
  }
  return result;
}

/** In a long model, or a part such as an encoder, the loose ops round the layers give way to them. */
function gatherStems(flow: Flow, children: Child[], place: Place): Child[] {
  const small = (child?: Child) =>
    typeof child === "object"
      ? (child.origin || (child.kind === "module" && child.ops.length < LEAST_STEM)) &&
        !child.differences.length
      : isOp(flow, child);
  const result: Child[] = [];
  for (let start = 0, end = 1; start < children.length; start = end++) {
    while (small(children[start]) && small(children[end])) end++;
    const run = children.slice(start, end);
    const weighted = run
      .filter(small)
      .flatMap((child) => Array.from(opsOf(child)))
      .filter((op) => !isGlue(flow, op));
    const names = weighted.map((op) =>
      shortModule(relative(flow.graph.module(flow.nodes[op]), place.module)),
    );
    const title = [...new Set(names.filter(Boolean))].join(", ");
    for (const child of run.length < LEAST_STEM ? run : section(flow, run, place, title)) result.push(child);
  }
  return result;
}

function gatherGlue(flow: Flow, given: Child[], place: Place): Child[] {
  const children = hoistGlue(flow, given);
  const result: Child[] = [];
  for (let start = 0, end = 1; start < children.length; start = end++) {
    while (isGlue(flow, children[start]) && isGlue(flow, children[end])) end++;
    const run = children.slice(start, end);
    for (const child of run.length < LEAST_GLUE ? run : section(flow, run, place)) result.push(child);
  }
  return result;
}

/** Glue before the first stack comes together, as far as it needs nothing else that is there. */
function hoistGlue(flow: Flow, children: Child[]): Child[] {
  const end = children.findIndex((child) => typeof child !== "number" && child.kind === "stack");
  const [inputs, early, late]: Child[][] = [[], [], []];
  const behind = new Set<number>();
  for (const child of children.slice(0, Math.max(end, 0))) {
    const sources = isLoose(child)
      ? Array.from(opsOf(child)).flatMap((op) => flow.from.slice(flow.first[op], flow.first[op + 1]))
      : undefined;
    if (typeof child === "number" && !sources?.length && !isOp(flow, child)) inputs.push(child);
    else if (isGlue(flow, child) && !sources?.some((source) => behind.has(source))) early.push(child);
    else {
      late.push(child);
      for (const inner of opsOf(child)) behind.add(inner);
    }
  }
  return early.length < LEAST_GLUE ? children : inputs.concat(early, late, children.slice(end));
}

/** An op with weights, such as an embedding, is part of the model proper. */
function isGlue(flow: Flow, child: Child | undefined): boolean {
  if (typeof child === "object") return child.kind === "origin" && child.ops.every((op) => isGlue(flow, op));
  if (!isOp(flow, child)) return false;
  const { graph } = flow;
  const node = flow.nodes[child as number];
  let weighted = !!graph.look(node).weights;
  flow.eachInput(node, (source) => {
    weighted ||= graph.op(source).role === "parameter";
  });
  return !weighted;
}

function isOp(flow: Flow, child: Child | undefined): boolean {
  if (typeof child !== "number") return false;
  const { form } = flow.graph.look(flow.nodes[child]);
  return form !== "input" && form !== "output";
}

/** The graph's own inputs and output stay in sight. */
function section(flow: Flow, children: Child[], place: Place, given = ""): Child[] {
  const inner = (child: Child) => typeof child !== "number" || isOp(flow, child);
  const first = Math.min(children.findIndex(inner), 8);
  const end = children.length - (inner(children[children.length - 1]) ? 0 : 1);
  const parts = children.slice(Math.max(first, 0), end);
  const name = (child: Child) => {
    if (typeof child !== "number" && child.origin) return child.origin.name;
    const node = flow.nodes[opsOf(child)[0]];
    const [own, { label }] = [flow.graph.name(node), flow.graph.look(node)];
    return own.startsWith(label) ? own : label;
  };
  const named = parts.filter((part) => typeof part !== "number" && part.title !== NAMELESS);
  const title = given || span(named) || `${name(parts[0])} … ${name(parts[parts.length - 1])}`;
  const group = Group.of("section", title, mainWork(flow, parts), place, parts);
  group.name = "section";
  return [...children.slice(0, Math.max(first, 0)), group, ...children.slice(end)];
}

/** A section has no class, so it is known by its heaviest ops, such as "mm ×4". */
function mainWork({ graph, nodes }: Flow, parts: Child[]): string {
  const counts = new Map<string, number>();
  let best = WORK.length;
  for (const op of parts.flatMap((part) => Array.from(opsOf(part)))) {
    const { family = "", label } = graph.look(nodes[op]);
    const rank = WORK.indexOf(family);
    if (rank < 0 || rank > best) continue;
    if (rank < best) counts.clear();
    best = rank;
    counts.set(label, (counts.get(label) ?? 0) + 1);
  }
  const [label, times] = [...counts].reduce((a, b) => (b[1] > a[1] ? b : a), ["", 0]);
  return times > 1 ? `${label} ×${times}` : label;
}

/** How many values pass each gap. Gap i lies before child i. */
function crossings(flow: Flow, children: Child[]): Int32Array {
  const childOf = new Map<number, number>();
  const reach = new Map<number, number>();
  const result = new Int32Array(children.length + 1);
  children.forEach((child, index) => {
    for (const op of opsOf(child)) {
      childOf.set(op, index);
      for (let e = flow.first[op]; e < flow.first[op + 1]; e++) {
        const last = reach.get(flow.from[e]) ?? childOf.get(flow.from[e]);
        if (last === undefined || last === index) continue;
        result[last + 1]++;
        result[index + 1]--;
        reach.set(flow.from[e], index);
      }
    }
  });
  for (let gap = 1; gap < result.length; gap++) result[gap] += result[gap - 1];
  return result;
}
