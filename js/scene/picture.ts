/** What is visible, and where. A frame's coordinates start at its own top left corner. */

import type { Layout } from "../layout/problem";
import type { Badge, Face } from "./faces";
import type { Child, Group } from "./group";

/** Stands beside a box for edges that are not drawn, or for the ops that it replaced. */
export interface Chip {
  kind: "in" | "out" | "ghost" | "loop";
  text: string;
  width: number;
  values: number[];
}

export const CHIP_GAP = 18;
export const CHIP_HEIGHT = 20;
/** The room on the right of a stack's header for its controls. */
export const PAGER_WIDTH = 128;
export const SPREAD_WIDTH = 26;
/** How far the cards behind a stack stick out. */
export const CARDS = 8;

export interface Box {
  child: Child;
  /** A group's key in `Folds`. An op's is that of its frame, and its place there. */
  key: string;
  face: Face;
  width: number;
  height: number;
  chips: Chip[];
  /** What is inside, if it is an open group. */
  frame?: Frame;
}

/** The edges that start at one point. */
export interface Net {
  values: number[];
  label: string;
  /** Where the label starts, from the centre of the box. */
  offset: number;
  /** Feedback: its value runs up the line, into the box that the line starts at. */
  back?: boolean;
}

export interface Edge {
  net: number;
  /** Indexes of `Frame.boxes`. Higher ones are the ports on the frame's border. */
  from: number;
  to: number;
  /** False where the line goes on, through a port. */
  arrow: boolean;
}

export interface Frame {
  group: Group;
  /** The group whose children the boxes are: its own, or its layer's, with the open chains undone. */
  contents: Group;
  /** The layer on show, for a folded stack. */
  layer?: number;
  /** What its frame says at the top left and the top right. */
  badges?: { left?: Badge; right?: Badge };
  boxes: Box[];
  nets: Net[];
  /** The nets that leave each box. */
  netsOf: (number[] | undefined)[];
  edges: Edge[];
  layout: Layout;
  /** Where the layout's origin is. */
  left: number;
  top: number;
  width: number;
  height: number;
  /** Where each value crosses the top and the bottom border. */
  ins: Map<number, number>;
  outs: Map<number, number>;
}

export interface Rect {
  x: number;
  y: number;
  width: number;
  height: number;
}

/** A box with its place in the whole picture. */
export interface Spot extends Rect {
  box: Box;
  index: number;
  /** The open group that it is in. */
  parent?: Spot;
  siblings: Frame;
}

export function spotOf(frame: Frame, index: number, parent?: Spot): Spot {
  const box = frame.boxes[index];
  const x = (parent?.x ?? 0) + frame.left + frame.layout.x[index] - box.width / 2;
  const y = (parent?.y ?? 0) + frame.top + frame.layout.y[index];
  return { x, y, width: box.width, height: box.height, box, index, parent, siblings: frame };
}

/** The boxes of a frame in reading order, without its ports. */
export function readingOrder(frame: Frame): number[] {
  return Array.from(frame.layout.boxes).filter((index) => index < frame.boxes.length);
}

/** Every visible box in reading order, each open group before its contents. */
export function* allSpots(frame: Frame, parent?: Spot): Generator<Spot> {
  for (const index of readingOrder(frame)) {
    const spot = spotOf(frame, index, parent);
    yield spot;
    if (spot.box.frame) yield* allSpots(spot.box.frame, spot);
  }
}

export function spotByKey(frame: Frame, key: string, parent?: Spot): Spot | undefined {
  const index = frame.boxes.findIndex(
    (box) => box.key === key || (box.frame && key.startsWith(`${box.key}/`)),
  );
  if (index < 0) return undefined;
  const spot = spotOf(frame, index, parent);
  return spot.box.key === key ? spot : spotByKey(spot.box.frame as Frame, key, spot);
}
