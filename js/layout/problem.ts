/** Boxes and edges in, coordinates out. Everything here can be posted to a worker. */

export interface Problem {
  width: number[];
  height: number[];
  /** Room to keep clear on a box's right, for its chips and labels. */
  beside: number[];
  /** Room to keep clear under it, for the labels of its edges. */
  below: number[];
  /** How far from its centre an edge may enter a box. */
  mouth: number[];
  /** How much work a box stands for. The heaviest path is drawn straight. */
  mass: number[];
  /** Every edge goes from a lower row to a higher one. */
  row: number[];

  from: number[];
  to: number[];
  /** Edges of one net start at one point, and share a line as far as they can. */
  net: number[];
  /** Where an edge leaves and enters, from the box's centre. `FREE` lets the layout choose. */
  leave: number[];
  enter: number[];
  /** 1 for an edge that is never part of the main path. */
  minor: number[];
}

export const FREE = 1e9;

/** The fields of one segment in `Layout.segments`: down from 1, across at TURN, down to 2. */
export const X1 = 0;
export const Y1 = 1;
export const X2 = 2;
export const Y2 = 3;
export const TURN = 4;
export const NET = 5;
/** The edge that ends with this segment, or -1. */
export const EDGE = 6;
/** The segment that leads to this one, or -1. */
export const PREVIOUS = 7;
export const SEGMENT = 8;

export interface Layout {
  width: number;
  height: number;
  /** Each box's centre and top. */
  x: Float64Array;
  y: Float64Array;
  /** Boxes row by row and left to right. Row r is `boxes[firstBox[r]..firstBox[r + 1]]`. */
  boxes: Int32Array;
  firstBox: Int32Array;
  rowTop: Float64Array;
  /** Those that start in row r are numbered `firstSegment[r]..firstSegment[r + 1]`. */
  segments: Float64Array;
  firstSegment: Int32Array;
  lastSegment: Int32Array;
}

/** The first index from `low` up to `high` that passes a test which later ones pass too. */
export function firstWhere(low: number, high: number, test: (index: number) => boolean): number {
  while (low < high) {
    const middle = (low + high) >> 1;
    if (test(middle)) high = middle;
    else low = middle + 1;
  }
  return low;
}
