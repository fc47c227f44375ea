/** Orders the ops of a graph that is not in program order, or that has cycles. */

import { listBy } from "../layout/layers";

/**
 * Depth first from the ops with no inputs, in reverse order of finishing. Only the edges that
 * close a cycle then point backwards.
 */
export function forwardOrder(count: number, from: number[], to: number[]): number[] {
  const { first, items } = listBy(
    count + 1,
    from.map((source) => (source < 0 ? count : source)),
  );
  const fed = new Set(to.filter((_, e) => from[e] >= 0));
  const all = Array.from({ length: count }, (_, op) => op);
  const next = first.slice();
  const seen = new Uint8Array(count);
  const finished: number[] = [];
  for (const root of [...all.filter((op) => !fed.has(op)), ...all]) {
    const stack = seen[root] ? [] : [root];
    seen[root] = 1;
    while (stack.length) {
      const op = stack[stack.length - 1];
      const user = next[op] < first[op + 1] ? to[items[next[op]++]] : -1;
      if (user < 0) finished.push(stack.pop() as number);
      else if (!seen[user]) seen[user] = +!!stack.push(user);
    }
  }
  return finished.reverse();
}
