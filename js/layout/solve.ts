/** A layered layout in near-linear time. It is deterministic, and never recurses. */

import { Layers } from "./layers";
import { order } from "./order";
import { place } from "./place";
import type { Layout, Problem } from "./problem";
import { route } from "./route";

export function solve(problem: Problem, progress?: (done: number) => void): Layout {
  const layers = new Layers(problem);
  progress?.(0.15);
  order(layers);
  progress?.(0.6);
  const x = place(layers);
  progress?.(0.9);
  return route(layers, x);
}
