/** All that decides how a picture is painted, beyond the picture itself. */

import type { Flow } from "../scene/flow";
import type { Child, Group } from "../scene/group";
import type { Chip, Rect, Spot } from "../scene/picture";
import type { Colouring } from "./colouring";
import type { Theme } from "./theme";

/** A set of ops, which also knows how many of them each group holds. */
export class OpSet {
  private readonly counts = new WeakMap<Group, number>();

  constructor(readonly ops: Set<number>) {}

  count(child: Child): number {
    if (typeof child === "number") return +this.ops.has(child);
    let count = this.counts.get(child);
    if (count === undefined) {
      count = 0;
      if (this.ops.size < 16) for (const op of this.ops) count += +(child.indexOf(op) >= 0);
      else for (const op of child.ops) count += +this.ops.has(op);
      this.counts.set(child, count);
    }
    return count;
  }
}

export interface Sight {
  flow: Flow;
  theme: Theme;
  colouring: Colouring;
  /** The part of the picture that is on the screen, and the pixels that one unit takes. */
  window: Rect;
  scale: number;
  /** For the minimap, which may be squeezed more in height than in width. */
  scaleX?: number;
  selected?: OpSet;
  selectedNodes?: number[];
  /** The values of the selected edge. */
  edge?: Set<number>;
  matches?: OpSet;
  /** Where this is given, all else is faint. */
  lit?: OpSet;
  /** The keys of the boxes under the pointer and under the keyboard's cursor. */
  hover?: string;
  cursor?: string;
  /** Where each box was before the picture changed, and how far it has come, from 0 to 1. */
  motion?: { from: Map<string, Rect>; done: number };
}

/** Something that can be clicked. Later ones lie over earlier ones. */
export interface Target extends Rect {
  kind: "op" | "toggle" | "frame" | "row" | "badge" | "chip" | "page" | "spread";
  spot: Spot;
  /** A row's or a badge's node, or the layer that a click turns to. */
  value?: number;
  chip?: Chip;
}

/** Below these scales, first the small print and then the names are left out. */
export const SMALL_PRINT = 0.5;
export const NAMES = 0.28;
export const FAINT = 0.22;
