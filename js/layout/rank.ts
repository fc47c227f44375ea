/** Assigns boxes to rows. */

const NEAR = 8;

/**
 * Edges must point from a lower index to a higher one, and be sorted by `to`.
 *
 * A box sinks to just above its first user, which keeps inputs and side computations beside the
 * place that needs them. It then rises to its inputs again if they are near, in rows or in the
 * program, which lines up parallel branches and keeps a gradient with the op that made it.
 */
export function rank(count: number, from: ArrayLike<number>, to: ArrayLike<number>): Int32Array {
  const edges = from.length;
  const row = new Int32Array(count);
  const firstUser = new Int32Array(count);
  for (let e = 0; e < edges; e++) {
    if (row[to[e]] <= row[from[e]]) row[to[e]] = row[from[e]] + 1;
    if (firstUser[from[e]] === 0) firstUser[from[e]] = to[e];
  }
  const ceiling = new Int32Array(count).fill(count);
  for (let v = count - 1, e = edges - 1; v >= 0; v--) {
    if (firstUser[v]) row[v] = ceiling[v] - 1;
    for (; e >= 0 && to[e] === v; e--) if (row[v] < ceiling[from[e]]) ceiling[from[e]] = row[v];
  }
  for (let e = 0; e < edges; ) {
    const v = to[e];
    let highest = 0;
    let lastInput = 0;
    for (; e < edges && to[e] === v; e++) {
      if (row[from[e]] >= highest) highest = row[from[e]] + 1;
      if (from[e] > lastInput) lastInput = from[e];
    }
    if (row[v] - highest <= NEAR || v - lastInput <= firstUser[v] - v) row[v] = highest;
  }
  return row;
}
