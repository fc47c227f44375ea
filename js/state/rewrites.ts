/** Finds passes by their names, and by the ops that they made, changed or removed. */

import { isChange } from "../schema/change";
import type { Document } from "../schema/document";
import type { Graph } from "../schema/graph";
import type { Pass } from "./passes";
import { breathe } from "./runner";

export const VERBS = ["starts with", "made", "changed", "removed"] as const;

/** One node that a pass touched. A removed node is of the stage before. */
export interface Touch {
  verb: (typeof VERBS)[number];
  node: number;
  name: string;
  label: string;
  target: string;
}

export interface Hit {
  pass: Pass;
  /** Empty where only the pass's own name matched. */
  touches: Touch[];
}

const SLICE_MS = 30;

/** What each stage did. Those that a notebook has not been sent are left out. */
export async function touchesOf(document: Document, passes: Pass[]): Promise<Map<Pass, Touch[]>> {
  const result = new Map<Pass, Touch[]>();
  let since = performance.now();
  for (const pass of passes) {
    const { stage, change } = pass;
    if (stage === undefined || !document.holds(stage) || (change && !change.chunk)) continue;
    const after = await document.graph(stage);
    if (change) {
      const before = await document.graph(change.before);
      const { links } = await document.change(change.before, stage);
      const touches = links.flatMap((link) => {
        if (!isChange(link)) return [];
        const olds = link.before.map((node) => touch(before, node, "removed"));
        const news = link.after.map((node) => touch(after, node, "made"));
        // An op that is on both sides of a rewrite was neither made nor removed by it.
        const [had, has] = [olds, news].map((side) => new Set(side.map(({ label }) => label)));
        for (const each of news) if (link.kind === "modified" || had.has(each.label)) each.verb = "changed";
        return [...news, ...olds.filter(({ label }) => link.kind !== "modified" && !has.has(label))];
      });
      result.set(pass, touches);
    } else {
      result.set(
        pass,
        after.all().map((node) => touch(after, node, "starts with")),
      );
    }
    if (performance.now() - since > SLICE_MS) {
      await breathe();
      since = performance.now();
    }
  }
  return result;
}

function touch(graph: Graph, node: number, verb: Touch["verb"]): Touch {
  const { target, look } = graph.op(node);
  return { verb, node, name: graph.name(node), label: look.label, target };
}

/**
 * The passes for which every word holds. A word is part of a pass's name, phase or file, or it names
 * an op or a node. `op:` asks for ops alone, and `made`, `changed` or `removed` for one kind of touch.
 */
export function findPasses(query: string, passes: Pass[], touched?: Map<Pass, Touch[]>): Hit[] {
  const typed = query.toLowerCase().split(/\s+/).filter(Boolean);
  const isVerb = (word: string) => VERBS.some((verb) => verb === word);
  const verbs = typed.filter(isVerb);
  const every = [...(touched?.values() ?? [])].flat();
  const terms = typed
    .filter((word) => !isVerb(word))
    .map((word) => {
      const op = word.replace(/^op:/, "");
      // `add` means that op where there is one, and not `addmm` too.
      const tests = [
        (t: Touch) => t.label.toLowerCase() === op || t.target.toLowerCase() === op,
        (t: Touch) => t.name.toLowerCase() === op,
        (t: Touch) => `${t.target} ${t.label}`.toLowerCase().includes(op),
      ];
      return { word, test: tests.find((test) => every.some(test)) ?? tests[2] };
    });
  return passes.flatMap((pass) => {
    const own = (touched?.get(pass) ?? []).filter(({ verb }) => !verbs.length || verbs.includes(verb));
    const file = pass.where.replace(/^.*[/\\]/, "");
    const text = [pass.name, ...pass.place, file].join(" ").toLowerCase();
    const holds = terms.every(({ word, test }) => own.some(test) || text.includes(word));
    const touches = terms.length ? own.filter((each) => terms.some(({ test }) => test(each))) : own;
    return holds && (!verbs.length || touches.length) ? { pass, touches } : [];
  });
}

/** Such as "made 2 addmm, removed 2 linear". */
export function touchText(touches: Touch[]): string {
  return VERBS.flatMap((verb) => {
    const counts = new Map<string, number>();
    for (const each of touches)
      if (each.verb === verb) counts.set(each.label, (counts.get(each.label) ?? 0) + 1);
    return counts.size ? `${verb} ${[...counts].map(([label, n]) => `${n} ${label}`).join(", ")}` : [];
  }).join("; ");
}
