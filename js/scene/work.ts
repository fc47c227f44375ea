/**
 * Where a model's work is. The first view gives its room to the groups that hold the parameters
 * and the arithmetic, and sets aside what only prepares masks and positions for them.
 *
 * The amounts are estimated from shapes. They rank groups, and are never shown.
 */

import { OP, WIDTH } from "../schema/graph";
import type { Value } from "../schema/wire";
import type { Flow } from "./flow";
import { type Child, opsOf } from "./group";

/** The kinds of op that a model is known by, heaviest first. */
export const HEAVY = ["attention", "recurrent", "convolution", "matrix product", "embedding"];
/** What a symbolic size is taken to be. */
const SOME_SIZE = 16;

export class Work {
  /** Whether an op is heavy, reads a parameter, or takes a tensor from an op that does. */
  readonly learned: Uint8Array;
  /** Each op's part of the parameters, the arithmetic, the heavy ops and all ops, added up. */
  private readonly amounts: Float32Array;
  private total = 0;

  constructor(flow: Flow) {
    const { graph, nodes, first, from } = flow;
    const count = nodes.length;
    const learned = new Uint8Array(count);
    const heavy = graph.tables.ops.map(({ look }) => HEAVY.includes(look.family ?? ""));
    const measures: [op: number, parameters: number, flops: number, heavy: number][] = [];
    for (let op = 0; op < count; op++) {
      const index = graph.cells[nodes[op] * WIDTH + OP];
      const weight = flow.weightOf[op];
      const { look } = graph.tables.ops[index];
      if (weight >= 0 || look.weights || (heavy[index] && !isOuterProduct(flow, op))) {
        learned[op] = 1;
        const held = weight >= 0 ? graph.outputs(weight)[0] : look.weights?.[0]?.[1];
        // A lookup reads one row of its table, however large that is.
        const parameters = held && look.family !== "embedding" ? size(held) : 0;
        const terms = parameters ? parameters / length(held?.shape?.[0]) : SOME_SIZE;
        const flops = heavy[index] ? size(graph.outputs(nodes[op])[0]) * terms : 0;
        measures.push([op, parameters, flops || 0, +heavy[index]]);
      }
      for (let e = first[op]; !learned[op] && e < first[op + 1]; e++) {
        if (learned[from[e]] && !isNumber(graph.outputs(nodes[op])[0])) learned[op] = 1;
      }
    }
    this.learned = measures.length ? learned : learned.fill(1);
    this.amounts = new Float32Array(count).fill(0.5 / count);
    this.total = 0.5;
    for (const column of [1, 2, 3]) {
      const sum = measures.reduce((so, row) => so + row[column], 0);
      if (!sum) continue;
      for (const row of measures) this.amounts[row[0]] += row[column] / sum;
      this.total++;
    }
  }

  /** From 0 to 1. */
  share(child: Child): number {
    const ops = opsOf(child);
    let sum = 0;
    for (let i = 0; i < ops.length; i++) sum += this.amounts[ops[i]];
    return sum / this.total;
  }
}

/** Such a product sums nothing. It makes a table, as of rotary angles from positions. */
function isOuterProduct({ graph, nodes, first, from }: Flow, op: number): boolean {
  const [left, right] = [0, 1].map((i) =>
    first[op] + i < first[op + 1] ? graph.outputs(nodes[from[first[op] + i]])?.[0]?.shape : undefined,
  );
  return left?.at(-1) === 1 && right?.at(-2) === 1;
}

/** A size that is read off a tensor says nothing of what the tensor holds. */
function isNumber(value: Value | undefined): boolean {
  return !!value && !value.shape && value.kind === "int";
}

function length(size: number | string | undefined): number {
  return typeof size === "string" ? SOME_SIZE : (size ?? 1);
}

function size(value: Value | undefined): number {
  return value?.shape?.reduce((product: number, each) => product * length(each), 1) ?? 0;
}
