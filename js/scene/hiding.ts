/** Decides which nodes get a box, and follows a reference through those that do not. */

import { type Graph, OP, type Use, WIDTH } from "../schema/graph";
import type { Look } from "../schema/wire";

export const DRAWN = 0;
/** A weight, or one of a great many inputs: a row inside each op that uses it. */
export const ROW = 1;
/** Passes a value on: a `getitem`, a part of a tensor subclass, or the border of a partition. */
export const CARRIER = 2;
export const CHECK = 3;
export const QUANTIZER = 4;
export const UNSEEN = 5;

/** Takes a part out of a tensor subclass, such as the integers or the scale of a quantised weight. */
const INNER_TENSOR = "access_subclass_inner_tensor";
const MOST_INPUT_BOXES = 8;
const BY_FORM: Record<string, number> = {
  weight: ROW,
  pick: CARRIER,
  check: CHECK,
  body: UNSEEN,
  scratch: UNSEEN,
};

/** An observer of a prepared model passes its input on. Its caption is the range that it has seen. */
export function isObserver({ form, view }: Look): boolean {
  return form === "quantize" && !!view;
}

/** `via` is the last dequantise node or observer on the way, or -1. */
export type Visit = (node: number, output: number | null, via: number) => void;

export class Hiding {
  readonly state: Uint8Array;
  /** For memory that an op writes its results into: that op. */
  private readonly writers = new Map<number, number>();

  constructor(readonly graph: Graph) {
    const { ops, outputs } = graph.tables;
    const byOp = ops.map(({ look }) =>
      isObserver(look) ? QUANTIZER : look.label === INNER_TENSOR ? CARRIER : (BY_FORM[look.form] ?? DRAWN),
    );
    const has = (form: string) => ops.some((op) => op.look.form === form);
    this.state = new Uint8Array(graph.size);
    const inputs: number[] = [];
    for (let node = 0; node < graph.size; node++) {
      const op = graph.cells[node * WIDTH + OP];
      this.state[node] = byOp[op];
      if (ops[op].look.form === "input" && graph.holder[node] < 0) inputs.push(node);
    }
    if (inputs.length > MOST_INPUT_BOXES) for (const node of inputs) this.state[node] = ROW;
    this.hideBorders();
    if (has("scratch")) this.findWriters();
    if (has("dequantize")) this.foldQuantizers();
    if (has("check") && outputs.some(([value]) => value?.kind === "bool")) this.hideConditions();
    for (const node of graph.errors()) if (this.state[node] === CHECK) this.state[node] = DRAWN;
    if (!this.state.includes(DRAWN)) this.state.fill(DRAWN);
  }

  /** Calls `visit` with each drawn node or row that a use of `user` really reads. */
  resolve(user: number, use: Use, visit: Visit, via = -1, depth = 0): void {
    const { graph, state } = this;
    const node = graph.used(user, use);
    if (node < 0 || depth > 200) return;
    if (state[node] <= ROW) {
      visit(node, use[1], via);
    } else if (state[node] === UNSEEN) {
      const writer = this.writers.get(node);
      if (writer !== undefined && writer < user) visit(writer, use[1], via);
    } else if (state[node] !== CHECK) {
      const { bodies, outer } = graph.nesting(node);
      const results = bodies?.[0].results ?? [outer ?? graph.uses(node)[0]];
      const through = state[node] === QUANTIZER && via < 0 ? node : via;
      for (const inner of bodies && bodies[0].kind !== "nested" && use[1] !== null
        ? [results[use[1]]]
        : results) {
        if (inner) this.resolve(node, inner, visit, through, depth + 1);
      }
    }
  }

  private hideBorders(): void {
    const { graph, state } = this;
    graph.subgraphs.forEach(({ inPlace, caller, first, body }, index) => {
      // A nested graph keeps its own inputs and outputs, and needs no other box.
      if (body.kind === "nested" && body.size) state[caller] = CARRIER;
      if (!inPlace && body.kind !== "nested") this.hideOperands(index);
      if (!inPlace) return;
      state[caller] = CARRIER;
      for (let node = first; node < first + body.size; node++) {
        if (graph.holder[node] !== index) continue;
        if (graph.nesting(node).outer) state[node] = CARRIER;
        else if (graph.look(node).form === "output") state[node] = UNSEEN;
      }
    });
  }

  /**
   * Each branch of a control-flow op is handed the operands of all. One that a branch does not read
   * gets no box, and a weight is a row in the op that reads it, as it is anywhere else.
   */
  private hideOperands(index: number): void {
    const { graph, state } = this;
    const { first, body } = graph.subgraphs[index];
    for (let node = first; node < first + body.size; node++) {
      const { outer } = graph.nesting(node);
      if (!outer || graph.holder[node] !== index) continue;
      let isWeight = false;
      this.resolve(node, outer, (source) => {
        isWeight = state[source] === ROW;
      });
      if (isWeight || !graph.users(node).length) state[node] = CARRIER;
    }
  }

  private findWriters(): void {
    const { graph } = this;
    for (let node = 0; node < graph.size; node++) {
      for (const use of this.state[node] === DRAWN ? graph.uses(node) : []) {
        const used = graph.used(node, use);
        if (used >= 0 && graph.look(used).form === "scratch") this.writers.set(used, node);
      }
    }
  }

  /** A pair folds into its edge, unless anything else reads the integers or either fell back. */
  private foldQuantizers(): void {
    const { graph, state } = this;
    const is = (node: number, form: string) =>
      graph.look(node).form === form && graph.mark(node).status !== "fallback";
    const pairs: [number, number][] = [];
    const needed = new Set<number>();
    for (let node = 0; node < graph.size; node++) {
      if (state[node] !== DRAWN) continue;
      graph.uses(node).forEach((use, index) => {
        this.resolve(node, use, (source) => {
          if (index === 0 && is(node, "dequantize")) pairs.push([source, node]);
          else needed.add(source);
        });
      });
    }
    for (const [source, node] of pairs) {
      if (state[source] === ROW) state[node] = QUANTIZER;
      else if (is(source, "quantize") && !needed.has(source)) state[source] = state[node] = QUANTIZER;
    }
  }

  /** Comparisons of sizes that only checks read go with them. */
  private hideConditions(): void {
    const { graph, state } = this;
    for (let node = graph.size - 1; node >= 0; node--) {
      const [value] = graph.outputs(node);
      if (!value || value.shape || graph.look(node).form !== "op" || graph.nesting(node).bodies) continue;
      const users = graph.users(node);
      if (users.length && users.every((user) => state[user] === CHECK)) state[node] = CHECK;
    }
  }

  /** The drawn node that shows a hidden one, or else stands nearest to it. -1 if there is none. */
  host(start: number): number {
    const { graph, state } = this;
    const seen = new Set([start]);
    for (const node of seen) {
      if (state[node] === DRAWN) return node;
      const { bodies } = graph.nesting(node);
      const backward =
        state[start] === CHECK || graph.look(start).form === "pick" || !graph.users(node).length;
      if (bodies) {
        const inner = Array.from({ length: bodies[0].size }, (_, i) => node + 1 + i);
        const entries = inner.filter((n) => {
          const { outer } = graph.nesting(n);
          return outer && seen.has(graph.used(n, outer));
        });
        for (const n of entries.length ? entries : inner.filter((n) => state[n] === DRAWN)) seen.add(n);
      } else if (backward && state[node] !== ROW) {
        for (const use of graph.uses(node)) this.resolve(node, use, (source) => seen.add(source));
      } else {
        for (const user of graph.users(node)) seen.add(user);
      }
    }
    return -1;
  }
}
