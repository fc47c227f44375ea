/** Gathers the ops of each module into runs, so that the runs form no cycle. */

import type { Flow } from "./flow";
import type { Place } from "./places";

/** An inner place, or the number of an origin. An op with neither is a run of its own. */
export type Home = Place | number | undefined;

export interface Run {
  place: Home;
  ops: Int32Array;
}

/** The runs come in an order in which each follows its inputs. */
export function findRuns(flow: Flow, ops: Int32Array, places: Home[]): Run[] {
  const runs: Run[] = [];
  const seen = new Set<Home>();
  for (let start = 0, end = 1; start < ops.length; start = end++) {
    const place = places[start];
    if (place && seen.has(place)) return schedule(flow, ops, places);
    if (place) seen.add(place);
    while (place && places[end] === place) end++;
    runs.push({ place, ops: ops.subarray(start, end) });
  }
  return runs;
}

interface Unit {
  place: Home;
  ops: number[];
  /** How many of its ops are in runs already. */
  done: number;
  /** Edges into it from ops of other units that are in no run yet. */
  blocked: number;
  reached: boolean;
}

/**
 * A partitioner interleaves modules, and a backward pass returns to them. A module stays whole
 * if it can wait until all of its inputs are there. It is split only when nothing else can go on.
 */
function schedule(flow: Flow, ops: Int32Array, places: Home[]): Run[] {
  const byPlace = new Map<Home, Unit>();
  const unitOf = new Map<number, Unit>();
  const missing = new Map<number, number>();
  ops.forEach((op, i) => {
    const place = places[i];
    const unit = (place && byPlace.get(place)) || { place, ops: [], done: 0, blocked: 0, reached: false };
    byPlace.set(place, unit);
    unit.ops.push(op);
    let count = 0;
    for (let e = flow.first[op]; e < flow.first[op + 1]; e++) {
      if ((unitOf.get(flow.from[e]) ?? unit) !== unit) count++;
    }
    unitOf.set(op, unit);
    missing.set(op, count);
    unit.blocked += count;
  });

  const runs: Run[] = [];
  const emit = (start: Unit) => {
    const queue = [start];
    for (const unit of queue) {
      const first = unit.done;
      while (unit.done < unit.ops.length && !missing.get(unit.ops[unit.done])) unit.done++;
      const run = Int32Array.from(unit.ops.slice(first, unit.done));
      if (run.length) runs.push({ place: unit.place, ops: run });
      for (const op of run) {
        for (const e of flow.edgesFrom(op)) {
          const user = flow.to[e];
          const next = unitOf.get(user);
          if (!next || next === unit || user < op) continue;
          missing.set(user, (missing.get(user) as number) - 1);
          if (--next.blocked === 0 && next.reached) queue.push(next);
        }
      }
    }
  };
  for (const op of ops) {
    const unit = unitOf.get(op) as Unit;
    if (!unit.reached && !unit.blocked) emit(unit);
    unit.reached = true;
  }
  for (const op of ops) {
    const unit = unitOf.get(op) as Unit;
    if (unit.ops[unit.done] === op) emit(unit);
  }
  return runs;
}
