/** A set of ops that can be drawn as one box: no path leaves it and comes back. */

import type { Link } from "../schema/change";
import type { Place } from "./places";

/** An op, or a group of them. */
export type Child = number | Group;

export type GroupKind = Place["kind"] | "stack" | "layer" | "section" | "origin" | "views";

/** The op that became a group. */
export interface Origin {
  name: string;
  /** How many ops it became. A partition may hold only some of them. */
  size: number;
  /** The change that all of the group's ops have in common. */
  link?: Link;
  /** Whether the group starts open, since one of its ops has a problem or a change of its own. */
  telling: boolean;
}

/** One way in which a layer is unlike most others of its list. */
export interface Difference {
  op: number;
  /** A word for the layer's card, and a phrase for the inspector. */
  short: string;
  text: string;
}

export class Group {
  /** Unique among its siblings, and the same from one stage to the next. */
  name = "";
  parent?: Group;
  /** A stack's repeats. */
  layers: Group[] = [];
  differences: Difference[] = [];
  /** A hash of the differences in its arguments and inputs. */
  variant = 0;
  /** The arguments that have no usual value among the layers of its list. */
  readonly varying = new Set<string>();
  /** Whether it is a stack whose layers are not all of one size. */
  resizes = false;
  /** Whether it only prepares what the model's work needs, such as masks and positions. */
  prepares = false;
  /** A module has one too, if it called just that op. */
  origin?: Origin;
  /** `Tree.children` fills this in when it is first wanted. */
  children?: Child[];
  /** `Signatures` keeps here those of its structure, its sizes and the order of its ops. */
  hashes?: number[];

  constructor(
    readonly kind: GroupKind,
    readonly title: string,
    readonly type: string,
    readonly place: Place,
    /** In ascending order. */
    readonly ops: Int32Array,
  ) {}

  /** A group that no module stands behind. */
  static of(kind: GroupKind, title: string, type: string, place: Place, children: Child[]): Group {
    const ops = new Int32Array(children.reduce((sum: number, child) => sum + sizeOf(child), 0));
    let at = 0;
    for (const child of children) {
      if (typeof child === "number") ops[at] = child;
      else ops.set(child.ops, at);
      at += sizeOf(child);
    }
    const group = new Group(kind, title, type, place, ops.sort());
    group.parts = children;
    return group;
  }

  /** What `Group.of` was given. */
  parts?: Child[];

  /** An op's place in `ops`, or -1. */
  indexOf(op: number): number {
    const { ops } = this;
    let low = 0;
    for (let high = ops.length; low < high; ) {
      const middle = (low + high) >> 1;
      if (ops[middle] < op) low = middle + 1;
      else high = middle;
    }
    return ops[low] === op ? low : -1;
  }
}

/** Whether a child is an op, or stands for ops that no module or call holds. */
export function isLoose(child: Child): boolean {
  return typeof child === "number" || child.kind === "origin" || child.kind === "views";
}

export function sizeOf(child: Child): number {
  return typeof child === "number" ? 1 : child.ops.length;
}

export function opsOf(child: Child): Iterable<number> & ArrayLike<number> {
  return typeof child === "number" ? [child] : child.ops;
}

export function holds(child: Child, op: number): boolean {
  return typeof child === "number" ? child === op : child.indexOf(op) >= 0;
}

export function groupBy<T>(items: T[], key: (item: T) => number | string): T[][] {
  const groups = new Map<number | string, T[]>();
  for (const item of items) {
    const found = key(item);
    const group = groups.get(found);
    if (group) group.push(item);
    else groups.set(found, [item]);
  }
  return [...groups.values()];
}
