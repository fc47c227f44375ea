/** Builds graphs for tests, in the form that Python sends. */

import { Flow } from "../scene/flow";
import { Hiding } from "../scene/hiding";
import type { Grouping } from "../scene/places";
import { Scene } from "../scene/scene";
import { Graph } from "../schema/graph";
import type { Look, Note, Structure } from "../schema/wire";

export interface Sketch {
  label: string;
  /** The names of the modules round it, outermost first. */
  module: string[];
  inputs: number[];
  /** Which call of its outermost module it is in. */
  call?: number;
  /** The last size of its output. */
  size?: number;
  /** An op with a weight is a matrix product. */
  weighted?: boolean;
  settings?: Record<string, string>;
  note?: Note;
  /** The first of the nodes that the same op became. */
  origin?: number;
}

export function sceneOf(nodes: Sketch[], grouping: Grouping = "module", everyOp = false): Scene {
  const chunk: Structure = {
    base: null,
    runs: [[-1, nodes.length]],
    cells: [],
    ids: nodes.map((_, i) => `n${i}`),
    ops: [],
    scopes: [],
    outputs: [],
    uses: nodes.map(({ inputs }, i) => inputs.map((input) => [i - input, 0, "x"])),
    // As Python 3.10 writes them.
    marks: [{ notes: [] }],
    nestings: [{ bodies: [] }],
    ranges: {},
  };
  const indexes = new Map<string, number>();
  const indexIn = <T>(table: T[], value: T) => {
    const key = JSON.stringify(value);
    if (!indexes.has(key)) indexes.set(key, table.push(value) - 1);
    return indexes.get(key) as number;
  };
  const scopeOf = (module: string[], call: number): number | null => {
    if (!module.length) return null;
    const path = module.filter(Boolean).join(".");
    return indexIn(chunk.scopes, [scopeOf(module.slice(0, -1), call), path, "Block", call]);
  };
  nodes.forEach(({ label, module, call = 0, size = 64, weighted, settings = {}, note, origin }, i) => {
    const value = { kind: "tensor", dtype: "float32", shape: [2, size] };
    const look: Look = { form: "op", label, weights: [] };
    if (weighted) Object.assign(look, { family: "matrix product", weights: [["weight", value]] });
    const op = indexIn(chunk.ops, {
      op: "call_function",
      target: label,
      look,
      settings: Object.entries(settings),
    });
    const mark = note ? indexIn(chunk.marks, { notes: [note] }) : 0;
    const nesting =
      origin === undefined ? 0 : indexIn(chunk.nestings, { origin: ["fused"], part: i - origin });
    chunk.cells.push(i, op, scopeOf(module, call) ?? -1, indexIn(chunk.outputs, [value]), i, mark, nesting);
  });
  const entry = {
    name: "",
    kind: "",
    path: [],
    size: nodes.length,
    partitions: 0,
    structure: "",
    details: "",
    overlays: [],
  };
  return new Scene(new Flow(new Hiding(new Graph(entry, [chunk]))), grouping, undefined, everyOp);
}
