/** What the inspector shows of a graph's nodes. It is decoded only once it is wanted. */

import type { Graph } from "./graph";
import { applySeries } from "./rows";
import type { Details as Chunk, Frame } from "./wire";

const WIDTH = 4;

/** A piece of an argument's text. A number is a reference: that one of the node's uses. */
export type Piece = string | number;

export class Details {
  private readonly cells: Int32Array;
  private readonly tables: Chunk;
  readonly lines: Chunk["lines"];

  constructor(series: Chunk[]) {
    const applied = applySeries(series, ["args", "frames", "stacks", "metas", "blocks"], WIDTH);
    this.cells = applied.cells;
    this.tables = applied.tables;
    this.lines = Object.fromEntries(series.flatMap((chunk) => Object.entries(chunk.lines)));
  }

  args(node: number): [string, Piece[]][] {
    const counter = { next: 0 };
    const args = this.tables.args[this.cells[node * WIDTH]];
    return args.map(([name, value]) => [name, pieces(value, counter)]);
  }

  /** Outermost first. */
  frames(node: number): Frame[] {
    return this.tables.stacks[this.cells[node * WIDTH + 1]].map((i) => this.tables.frames[i]);
  }

  meta(node: number): Record<string, string> {
    return this.tables.metas[this.cells[node * WIDTH + 2]];
  }

  blocks(node: number): Chunk["blocks"][number] {
    return this.tables.blocks[this.cells[node * WIDTH + 3]];
  }
}

/** An argument with each reference as a node's name. */
export function argumentText(
  graph: Graph,
  node: number,
  parts: Piece[],
  nameOf = (used: number) => graph.name(used),
): string {
  const name = (used: number) => (used < 0 ? "?" : nameOf(used));
  return parts
    .map((part) => (typeof part === "number" ? name(graph.used(node, graph.uses(node)[part])) : part))
    .join("");
}

/** Prints a value of `fxviz/model/arguments.py` as Python would. */
function pieces(value: unknown, counter: { next: number }): Piece[] {
  const listed = (open: string, items: Piece[][], close: string) => [
    open,
    ...items.flatMap((item, i) => (i ? [", ", ...item] : item)),
    close,
  ];
  const each = (items: unknown[]) => items.map((item) => pieces(item, counter));
  if (value === null) return ["None"];
  if (typeof value === "boolean") return [value ? "True" : "False"];
  if (typeof value === "string") return [`'${value}'`];
  if (typeof value !== "object") return [String(value)];
  if (Array.isArray(value)) return listed("[", each(value), "]");
  const [[tag, body]] = Object.entries(value);
  if (tag === "ref") return [counter.next++];
  if (tag === "tuple") return listed("(", each(body), body.length === 1 ? ",)" : ")");
  if (tag === "slice") return listed("slice(", each(body), ")");
  if (tag !== "dict") return [body];
  const entries = (body as [string, unknown][]).map(([k, v]) => [`'${k}': `, ...pieces(v, counter)]);
  return listed("{", entries, "}");
}
