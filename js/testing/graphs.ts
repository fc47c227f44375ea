/** Builds graphs for tests, in the form that Python sends. */

import { Flow } from "../scene/flow";
import { Hiding } from "../scene/hiding";
import type { Grouping } from "../scene/places";
import { Scene } from "../scene/scene";
import { Graph } from "../schema/graph";
import type { Structure } from "../schema/wire";

export interface Sketch {
  label: string;
  /** The names of the modules round it, outermost first. */
  module: string[];
  inputs: number[];
}

export function sceneOf(nodes: Sketch[], grouping: Grouping = "module"): Scene {
  const labels = [...new Set(nodes.map(({ label }) => label))];
  const scopes = new Map<string, number>();
  const chunk: Structure = {
    base: null,
    runs: [[-1, nodes.length]],
    cells: [],
    ids: nodes.map((_, i) => `n${i}`),
    ops: labels.map((label) => ({ op: "call_function", target: label, look: { form: "op", label } })),
    scopes: [],
    outputs: [[{ kind: "tensor", dtype: "float32", shape: [2, 64] }]],
    uses: nodes.map(({ inputs }, i) => inputs.map((input) => [i - input, 0, "x"])),
    marks: [{}],
    nestings: [{}],
    ranges: {},
  };
  const scopeOf = (module: string[]): number | null => {
    const path = module.join(".");
    if (path && !scopes.has(path)) {
      scopes.set(path, chunk.scopes.push([scopeOf(module.slice(0, -1)), path, "Block", 0]) - 1);
    }
    return scopes.get(path) ?? null;
  };
  nodes.forEach(({ label, module }, i) => {
    chunk.cells.push(i, labels.indexOf(label), scopeOf(module) ?? -1, 0, i, 0, 0);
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
  return new Scene(new Flow(new Hiding(new Graph(entry, [chunk]))), grouping);
}
