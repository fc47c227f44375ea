/** The edges between the children of one group. They do not depend on what is open. */

import { rank } from "../layout/rank";
import type { Flow } from "./flow";
import { type Child, type Group, opsOf } from "./group";
import type { Tree } from "./tree";

/** All the edges that carry one value into one child. */
export interface Wire {
  value: number;
  /** -1 if the value comes from outside the group. */
  from: number;
  to: number;
  short: boolean;
  long: boolean;
}

export interface Wiring {
  children: Child[];
  wires: Wire[];
  row: Int32Array;
  /** The child that holds each of the group's ops. */
  childAt: Int32Array;
}

export class Wirings {
  private readonly known = new Map<Group, Wiring>();
  private readonly leaving = new Map<Group, Map<number, boolean>>();
  private readonly childOf: Int32Array;
  private readonly flow: Flow;

  constructor(private readonly tree: Tree) {
    this.flow = tree.flow;
    this.childOf = new Int32Array(tree.flow.nodes.length).fill(-1);
  }

  of(group: Group): Wiring {
    const wiring = this.known.get(group) ?? this.connect(group);
    this.known.set(group, wiring);
    return wiring;
  }

  /** The child that makes a value, or -1. */
  maker(group: Group, value: number): number {
    return this.of(group).childAt[group.indexOf(this.flow.source(value))] ?? -1;
  }

  /** The values that a group takes from outside, in the order of their first use. */
  imports(group: Group): number[] {
    const outside = this.of(group).wires.filter((wire) => wire.from < 0);
    return [...new Set(outside.map((wire) => wire.value))];
  }

  /** The values that leave one layer of a stack, and whether a later layer takes each. */
  exports(layer: Group, stack: Group): Map<number, boolean> {
    let found = this.leaving.get(layer);
    if (!found) {
      found = new Map();
      const { first, from, to, value } = this.flow;
      const [low, high] = [layer.ops[0], layer.ops[layer.ops.length - 1]];
      for (let e = first[low]; e < from.length; e++) {
        if (from[e] < low || from[e] > high || layer.indexOf(from[e]) < 0 || layer.indexOf(to[e]) >= 0)
          continue;
        found.set(value[e], found.get(value[e]) || stack.indexOf(to[e]) >= 0);
      }
      this.leaving.set(layer, found);
    }
    return found;
  }

  private connect(group: Group): Wiring {
    const { childOf } = this;
    const { first, from: sources, value: values, long } = this.flow;
    const children = this.tree.children(group);
    for (let index = 0; index < children.length; index++) {
      const child = children[index];
      if (typeof child === "number") childOf[child] = index;
      else for (let i = 0, { ops } = child; i < ops.length; i++) childOf[ops[i]] = index;
    }
    const wires: Wire[] = [];
    const latest = new Map<number, Wire>();
    const add = (e: number, from: number, to: number) => {
      let wire = latest.get(values[e]);
      if (wire?.to !== to) {
        wire = { value: values[e], from, to, short: false, long: false };
        latest.set(wire.value, wire);
        wires.push(wire);
      }
      if (long[e]) wire.long = true;
      else wire.short = true;
    };
    for (let to = 0; to < children.length; to++) {
      const ops = opsOf(children[to]);
      const inner = typeof children[to] === "number" ? -2 : to;
      for (let i = 0; i < ops.length; i++) {
        for (let e = first[ops[i]], end = first[ops[i] + 1]; e < end; e++) {
          const from = sources[e] < 0 ? -1 : childOf[sources[e]];
          if (from !== inner) add(e, from, to);
        }
      }
    }
    const childAt = new Int32Array(group.ops.length);
    for (let i = 0; i < childAt.length; i++) {
      childAt[i] = childOf[group.ops[i]];
      childOf[group.ops[i]] = -1;
    }
    // Feedback is laid out as if it ran forwards, and drawn with its arrow at the top.
    const inner = wires.filter(({ from, to }) => from >= 0 && from !== to);
    const turned = inner.map((wire) => (wire.from < wire.to ? wire : { from: wire.to, to: wire.from }));
    if (inner.some(({ from, to }) => from > to)) turned.sort((a, b) => a.to - b.to);
    const row = rank(
      children.length,
      turned.map((wire) => wire.from),
      turned.map((wire) => wire.to),
    );
    return { children, wires, row, childAt };
  }
}
