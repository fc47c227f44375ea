/**
 * Compares the layers of one list, and writes on the minority how they differ from the rest.
 *
 * Layers are first sorted by structure. Those of one structure are then compared op by op, in
 * their arguments and in the values that they read from before the list, such as masks. An
 * argument that has no usual value, as a layer's index has none, makes no layer odd: it is noted
 * as one that varies.
 */

import { count, valueText } from "../schema/format";
import { OP, problemsOf, WIDTH } from "../schema/graph";
import type { Flow } from "./flow";
import { type Difference, type Group, groupBy } from "./group";
import { hashText, mix, type Signatures } from "./signatures";
import type { Work } from "./work";

/** Whole numbers, alone or in a list. Between layers of unlike sizes they count as sizes. */
const WHOLE_NUMBERS = /^[-\d\s,[\]()]+$/;
const UNTELLING = /^(self|input|other|tensors|arg\d+|)$/;

export function compareLayers(layers: Group[], signatures: Signatures, work: Work): void {
  const kinds = groupBy(layers, (layer) => signatures.structure(layer));
  const usual = commonest(kinds);
  for (const kind of kinds) {
    if (kind.length > 1) new Comparison(kind, signatures, work).run();
    // Two layers among many others have no majority to be odd against.
    if (kind.length === 2 && layers.length > 3) for (const layer of kind) layer.differences = [];
    // Where most layers are unlike each other, as the stages of a network are, none is odd.
    const leads = 2 * usual.length > layers.length || usual.length > 2 || kinds.length === 2;
    if (kind === usual || usual.length < 2 || !leads) continue;
    for (const layer of kind)
      layer.differences.unshift(
        ...inPrepared(layer, usual[0], signatures.flow, work),
        ...inStructure(layer, usual[0], signatures),
      );
  }
}

function commonest<T>(lists: T[][]): T[] {
  return lists.reduce((most, list) => (list.length > most.length ? list : most));
}

class Comparison {
  /** Each layer's ops, so that those at one place match. */
  private readonly ops: Int32Array[];
  private readonly all: number[];
  private readonly bySize: number[][];

  constructor(
    private readonly layers: Group[],
    private readonly signatures: Signatures,
    private readonly work: Work,
  ) {
    const order = layers[0].hashes?.[2];
    const inStep = layers.every((layer) => layer.hashes?.[2] === order);
    this.ops = layers.map((layer) => (inStep ? layer.ops : signatures.sorted(layer)));
    this.all = layers.map((_, i) => i);
    this.bySize = groupBy(this.all, (i) => signatures.sizes(layers[i]));
  }

  run(): void {
    const { graph, nodes, first, from, value } = this.signatures.flow;
    const { ops } = this;
    const { cells } = graph;
    const start = this.layers[0].ops[0];
    for (let at = 0; at < ops[0].length; at++) {
      const model = ops[0][at];
      const entry = cells[nodes[model] * WIDTH + OP];
      let same = 1;
      while (same < ops.length && cells[nodes[ops[same][at]] * WIDTH + OP] === entry) same++;
      if (same < ops.length) this.settings(at);
      for (let e = first[model], input = 0; e < first[model + 1]; e++, input++) {
        if (from[e] < 0 || from[e] >= start) continue;
        const edges = ops.map((own) => first[own[at]] + input);
        const shared = edges.every((edge) => from[edge] >= 0 && from[edge] < start);
        if (shared && edges.some((edge) => value[edge] !== value[e])) this.reads(at, edges);
      }
    }
    this.sizes();
  }

  /** Where most layers have one size, each other layer is odd at its first op of another size. */
  private sizes(): void {
    const usual = commonest(this.bySize);
    if (usual.length < 2 || this.bySize.length > 2 || 2 * usual.length <= this.all.length) return;
    const { graph, nodes } = this.signatures.flow;
    const text = (i: number, at: number) => valueText(graph.outputs(nodes[this.ops[i][at]])[0]);
    for (const i of this.bySize.find((layers) => layers !== usual) ?? []) {
      const at = this.ops[i].findIndex((_, place) => text(i, place) !== text(usual[0], place));
      if (at >= 0) this.add(i, at, "sizes", `its result is ${text(i, at)}, not ${text(usual[0], at)}`);
    }
  }

  private settings(at: number): void {
    const { graph, nodes } = this.signatures.flow;
    const given = this.ops.map((own) => new Map(graph.op(nodes[own[at]]).settings));
    for (const name of new Set(given.flatMap((each) => [...each.keys()]))) {
      const texts = given.map((each) => each.get(name) ?? "its default");
      const sized = given.every((each) => WHOLE_NUMBERS.test(each.get(name) ?? "0"));
      const short = UNTELLING.test(name) ? graph.look(nodes[this.ops[0][at]]).label : name;
      for (const among of sized ? this.bySize : [this.all]) {
        const usual = this.vote(among, texts);
        for (const i of among) {
          if (usual === undefined) this.layers[i].varying.add(short);
          else if (texts[i] !== usual) this.add(i, at, short, `${name} is ${texts[i]}, not ${usual}`);
        }
      }
    }
  }

  private reads(at: number, edges: number[]): void {
    const { flow } = this.signatures;
    const { graph, nodes, from } = flow;
    // Two layers that each read a tensor of their own, as from a cache, are alike in that.
    const prepared = (e: number) => !this.work.learned[from[e]] && graph.look(nodes[from[e]]).form === "op";
    if (edges.length === 2 && (!edges.every(prepared) || madeAlike(flow, from[edges[0]], from[edges[1]])))
      return;
    const texts = edges.map((e) => {
      const { node, output } = flow.carried(flow.value[e]);
      return graph.name(node) + (output ? `[${output}]` : "");
    });
    const usual = this.vote(this.all, texts);
    for (const i of usual === undefined ? [] : this.all) {
      if (texts[i] === usual) continue;
      const [user, source] = [nodes[this.ops[i][at]], nodes[from[edges[i]]]];
      const name = graph.uses(user).find((use) => graph.used(user, use) === source)?.[2] ?? "";
      const short = UNTELLING.test(name) ? "inputs" : name;
      this.add(i, at, short, `${name || "an input"} comes from ${texts[i]}, not ${usual}`);
    }
  }

  /** The usual one of some layers' texts, if there is one. */
  private vote(among: number[], texts: string[]): string | undefined {
    const camps = groupBy(among, (i) => texts[i]);
    const most = commonest(camps);
    return camps.length <= 2 || 2 * most.length > among.length ? texts[most[0]] : undefined;
  }

  private add(i: number, at: number, short: string, text: string): void {
    const layer = this.layers[i];
    layer.differences.push({ op: this.ops[i][at], short, text });
    layer.variant = mix(layer.variant + at, hashText(text));
  }
}

/** Whether two ops were made by the same steps, as the empty states of two layers are. */
function madeAlike(flow: Flow, one: number, other: number): boolean {
  const { graph, nodes, first, from } = flow;
  const inputs = (op: number) => [...from.slice(first[op], first[op + 1])].filter((source) => source >= 0);
  for (let pair = [one, other]; pair[0] !== pair[1]; ) {
    const [ours, theirs] = pair.map(inputs);
    if (graph.op(nodes[pair[0]]) !== graph.op(nodes[pair[1]])) return false;
    if (ours.length !== 1 || theirs.length !== 1) return !ours.length && !theirs.length;
    if (ours[0] >= pair[0]) return false;
    pair = [ours[0], theirs[0]];
  }
  return one !== other;
}

/** Compares the masks and the like that layers of unlike structure read, by the argument's name. */
function inPrepared(layer: Group, usual: Group, flow: Flow, { learned }: Work): Difference[] {
  const { graph, nodes, opOf } = flow;
  const start = Math.min(layer.ops[0], usual.ops[0]);
  const [ours, theirs] = [layer, usual].map(({ ops }) => {
    const read = new Map<string, { op: number; source: number }>();
    for (const op of ops) {
      for (const use of graph.uses(nodes[op])) {
        const source = graph.used(nodes[op], use);
        const prepared = opOf[source] >= 0 && opOf[source] < start && !learned[opOf[source]];
        if (prepared && !UNTELLING.test(use[2]) && !read.has(use[2])) read.set(use[2], { op, source });
      }
    }
    return read;
  });
  return [...ours].flatMap(([name, { op, source }]) => {
    const other = theirs.get(name)?.source;
    if (other === undefined || other === source) return [];
    return { op, short: name, text: `${name} comes from ${graph.name(source)}, not ${graph.name(other)}` };
  });
}

/** The ops that one layer has and the other lacks, or else the first whose state or wiring differs. */
function inStructure(layer: Group, usual: Group, signatures: Signatures): Difference[] {
  const { graph, nodes } = signatures.flow;
  const label = (op: number) => graph.look(nodes[op]).label;
  const extra = (ours: Group, theirs: Group, key: (op: number) => string | number) => {
    const left = new Map(groupBy(Array.from(theirs.ops), key).map((ops) => [key(ops[0]), ops.length]));
    return Array.from(ours.ops).filter((op) => {
      left.set(key(op), (left.get(key(op)) ?? 0) - 1);
      return (left.get(key(op)) as number) < 0;
    });
  };
  const added = groupBy(extra(layer, usual, label), label).map((ops) => ({
    op: ops[0],
    short: `+${label(ops[0])}`,
    text: `${count(ops.length)} more ${label(ops[0])} than ${usual.title} has`,
  }));
  const lacking = groupBy(extra(usual, layer, label), label).map((ops) => ({
    op: layer.ops[Math.min(usual.indexOf(ops[0]), layer.ops.length - 1)],
    short: `${layer.ops.some((op) => label(op) === label(ops[0])) ? "−" : "no "}${label(ops[0])}`,
    text: `${count(ops.length)} fewer ${label(ops[0])} than ${usual.title} has`,
  }));
  if (added.length || lacking.length) return [...added, ...lacking];

  const facets: Record<string, (op: number) => string> = {
    problems: (op) => problemsOf(graph.mark(nodes[op])).map(({ title }) => title)[0] ?? "",
    delegation: (op) => `${graph.mark(nodes[op]).status} ${graph.mark(nodes[op]).backend}`,
    changes: (op) => signatures.change?.changed(nodes[op])?.kind ?? "",
    dtype: (op) => graph.outputs(nodes[op])[0]?.dtype ?? "",
    inputs: (op) => `${graph.uses(nodes[op]).length}`,
  };
  for (const [short, facet] of Object.entries(facets)) {
    const [op] = extra(layer, usual, (each) => `${label(each)} ${facet(each)}`);
    if (op !== undefined) return [{ op, short, text: `unlike that of ${usual.title} in its ${short}` }];
  }
  return [{ op: layer.ops[0], short: "wiring", text: `the ops of ${usual.title}, connected in another way` }];
}

/** Such as "attn_mask, scale". A name says more than "inputs", so that comes last. */
export function differenceText({ differences }: Group): string {
  const names = new Set(differences.map(({ short }) => short));
  if (names.size > 1) names.delete("inputs");
  return `${[...names].slice(0, 2).join(", ")}${names.size > 2 ? " …" : ""}`;
}
