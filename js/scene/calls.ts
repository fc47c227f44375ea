/**
 * Folds a loop into a stack: the calls of one module, each with the ops that go with it.
 *
 * Unlike layers, the steps of a loop need not be alike. A decoder's first step fills its cache,
 * and every step's tensors are longer than the last's.
 */

import { type Child, Group, groupBy, sizeOf } from "./group";
import type { Place } from "./places";
import type { Signatures } from "./signatures";

/** Fewer calls than this are a loop only if they are large. */
const MANY_CALLS = 4;
const LEAST_OPS = 24;

/** `called` gives the module that each child is a call of, if it is one. */
export function foldCalls(
  children: Child[],
  called: (child: Child) => Place | undefined,
  place: Place,
  signatures: Signatures,
): Child[] {
  const places = children.map(called);
  if (!places.some((each) => each?.call)) return children;
  const indexes = places.flatMap((each, i) => (each ? i : []));
  const byModule = groupBy(indexes, (i) => (places[i] as Place).name);
  const times = new Map(byModule.map((calls) => [places[calls[0]]?.name, calls.length]));
  const same = (a: number, b: number) =>
    signatures.structure(children[a]) === signatures.structure(children[b]);

  const result: Child[] = [];
  let done = 0;
  for (const calls of byModule) {
    const [first, last] = [calls[0], calls[calls.length - 1]];
    // A module that a partitioner or a backward pass cut in pieces was still called once.
    if (first < done || calls.length < 2 || new Set(calls.map((i) => places[i])).size < calls.length)
      continue;
    const size = calls.reduce((sum, i) => sum + sizeOf(children[i]), 0);
    if (calls.length < MANY_CALLS && size < LEAST_OPS) continue;
    // An activation that is shared by layers which each run once is no loop.
    const once = (each?: Place) => each && (times.get(each.name) as number) < Math.max(calls.length - 1, 2);
    if (places.slice(first, last).some(once)) continue;

    // What follows the last call as it followed the one before is in its step. So is what leads up to the first.
    const previous = calls[calls.length - 2];
    let [trail, lead] = [1, 0];
    while (previous + trail < last && last + trail < children.length && same(previous + trail, last + trail))
      trail++;
    const gap = calls.slice(1).reduce((least, call, i) => Math.min(least, call - calls[i]), last);
    while (lead < gap - trail && first - lead > done && same(first - lead - 1, calls[1] - lead - 1)) lead++;

    const cuts = [...calls.map((call) => call - lead), last + trail];
    const steps = calls.map((_, i) => step(children.slice(cuts[i], cuts[i + 1]), `call ${i + 1}`, place));
    if (steps.length === 2 && !signatures.feeds(steps[0], steps[1])) continue;
    const module = places[first] as Place;
    const name = module.name.slice(module.name.startsWith(`${place.module}.`) ? place.module.length + 1 : 0);
    const type = name === module.type ? "" : module.type;
    const stack = Group.of("stack", `${name}, ${steps.length} calls`, type, place, steps);
    stack.layers = steps;
    stack.name = `${name}()`;
    for (let i = done; i < cuts[0]; i++) result.push(children[i]);
    result.push(stack);
    done = last + trail;
  }
  return result.concat(children.slice(done));
}

function step(parts: Child[], title: string, place: Place): Group {
  const [only] = parts;
  if (parts.length > 1 || typeof only === "number") return Group.of("layer", title, "", place, parts);
  return new Group("module", title, only.type, only.place, only.ops);
}
