/**
 * Words a rewrite as a sentence with both sides whole, such as "a - b became a + (-b)".
 *
 * `fxviz/model/sentences.py` has the same rule, and says more of it.
 */

import { type Change, isOp, type Link } from "./change";
import { argumentText, type Details } from "./details";
import type { Graph } from "./graph";

const SIGNS = new Map(
  Object.entries({ add: "+", sub: "-", mul: "*", div: "/", truediv: "/", matmul: "@", pow: "**" }),
);
const MOST_OPS = 8;
const LONGEST_SIDE = 100;

/** `stages` are the earlier graph and the later one. */
export function sentenceOf(change: Change, link: Link, stages: [Graph, Details][]): string {
  // A node of the later graph is listed as `~node`.
  const letters = new Map<number, string>();
  const sides = stages.map(([graph, details], later) => {
    const nodes = later ? link.after : link.before;
    const ops = nodes.filter((node) => isOp(graph, node));
    const isPick = (node: number) => graph.look(node).form === "pick";
    const inside = new Set([...ops, ...nodes.filter(isPick)]);
    const linkOf = (node: number) => (later ? change.into(node) : change.from(node));
    const first = (node: number) => graph.used(node, graph.uses(node)[0]);

    /** Follows a value back through borders, and through lone ops that the other graph lacks. */
    const source = (start: number) => {
      let node = start;
      for (let i = 0; i < 64; i++) {
        const [{ outer }, uses, { before, after }] = [graph.nesting(node), graph.uses(node), linkOf(node)];
        const use = outer ?? (uses.length === 1 ? uses[0] : undefined);
        let next = use ? graph.used(node, use) : -1;
        const bodies = next >= 0 && isPick(node) && graph.nesting(next).bodies;
        if (bodies) {
          const result = bodies.length === 1 && bodies[0].results[use?.[1] ?? 0];
          next = result ? graph.used(next, result) : -1;
        } else if (!outer && before.length && after.length) break;
        if (!(next >= 0)) break;
        node = next;
      }
      return node;
    };

    const letter = (node: number) => {
      const own = linkOf(node);
      const known = later && own !== link ? own.before.flatMap((old) => letters.get(old) ?? []) : [];
      if (known.length === 1) return known[0];
      const [key, { size }] = [later ? ~node : node, letters];
      if (!letters.has(key)) letters.set(key, size < 26 ? String.fromCharCode(97 + size) : `x${size}`);
      return letters.get(key) as string;
    };

    const term = (given: number, depth: number, isOperand = false): string => {
      const node = depth ? source(given) : given;
      if (!inside.has(node) || depth > 2 * MOST_OPS) return letter(node);
      const { label, caption } = graph.look(node);
      if (isPick(node)) return `${term(first(node), depth + 1, true)}[${caption}]`;
      const args = details.args(node).filter(([, pieces]) => pieces[0] !== "None");
      const isSign = args.length === (label === "neg" ? 1 : SIGNS.has(label) ? 2 : -1);
      const texts = args.map(([name, pieces]) => {
        const isBare = isSign || pieces.some((piece) => typeof piece === "number") || /^arg\d+$/.test(name);
        const value = argumentText(graph, node, pieces, (used) => term(used, depth + 1, isSign));
        return isBare ? value : `${name}=${value}`;
      });
      if (!isSign) return `${label}(${texts.join(", ")})`;
      const text = label === "neg" ? `-${texts[0]}` : texts.join(` ${SIGNS.get(label)} `);
      return isOperand ? `(${text})` : text;
    };

    const formula = () => {
      const used = ops.flatMap((op) => graph.uses(op).map((use) => graph.used(op, use)));
      const sources = used.filter((node) => node >= 0).map(source);
      const read = sources.map((node) => (inside.has(node) && isPick(node) ? first(node) : node));
      return ops.flatMap((op) => (read.includes(op) ? [] : term(op, 0))).join(", ");
    };
    return { size: ops.length, list: ops.map((op) => graph.look(op).label).join(", "), formula };
  });
  if (link.kind === "kept" || sides.some(({ size }) => !size)) return "";
  let [old, now] = sides.map(({ list }) => list);
  if (sides.every(({ size }) => size <= MOST_OPS)) {
    const formulas = sides.map(({ formula }) => formula());
    if (old === now || formulas.every(({ length }) => length <= LONGEST_SIDE)) [old, now] = formulas;
  }
  return old === now ? "" : `${old} became ${now}`;
}
