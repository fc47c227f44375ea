/** Applies a series of chunks, each of which extends the tables and copies rows of the last. */

import type { Details, Structure } from "./wire";

export function applySeries<T extends Structure | Details>(
  series: T[],
  tables: (keyof T)[],
  width: number,
): { cells: Int32Array; tables: T } {
  let cells = new Int32Array(0);
  for (const chunk of series) {
    const fresh = new Int32Array(chunk.cells);
    const base = cells;
    cells = new Int32Array(chunk.runs.reduce((sum, [, count]) => sum + count, 0) * width);
    let at = 0;
    let used = 0;
    for (const [start, count] of chunk.runs) {
      const from = start < 0 ? used : start * width;
      cells.set((start < 0 ? fresh : base).subarray(from, from + count * width), at);
      at += count * width;
      if (start < 0) used += count * width;
    }
  }
  const merged = { ...series[series.length - 1] };
  for (const name of series.length > 1 ? tables : []) {
    merged[name] = series.flatMap((chunk) => chunk[name] as unknown[]) as T[keyof T];
  }
  return { cells, tables: merged };
}
