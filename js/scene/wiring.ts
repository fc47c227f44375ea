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

  /** The values that ops outside a group take from it. */
  exports(group: Group): number[] {
    const { flow } = this;
    const found = new Set<number>();
    for (const op of group.ops) {
      for (const e of flow.edgesFrom(op)) if (group.indexOf(flow.to[e]) < 0) found.add(flow.value[e]);
    }
    return [...found];
  }

  private connect(group: Group): Wiring {
    const { childOf, flow } = this;
    const children = this.tree.children(group);
    children.forEach((child, index) => {
      const ops = opsOf(child);
      for (let i = 0; i < ops.length; i++) childOf[ops[i]] = index;
    });
    const wires: Wire[] = [];
    const latest = new Map<number, Wire>();
    children.forEach((child, to) => {
      const ops = opsOf(child);
      for (let i = 0; i < ops.length; i++) {
        for (let e = flow.first[ops[i]]; e < flow.first[ops[i] + 1]; e++) {
          const from = flow.from[e] < 0 ? -1 : childOf[flow.from[e]];
          if (from === to && typeof child !== "number") continue;
          let wire = latest.get(flow.value[e]);
          if (wire?.to !== to) {
            wire = { value: flow.value[e], from, to, short: false, long: false };
            latest.set(wire.value, wire);
            wires.push(wire);
          }
          if (flow.long[e]) wire.long = true;
          else wire.short = true;
        }
      }
    });
    const childAt = new Int32Array(group.ops.length);
    for (let i = 0; i < childAt.length; i++) {
      childAt[i] = childOf[group.ops[i]];
      childOf[group.ops[i]] = -1;
    }
    const forward = wires.filter((wire) => wire.from >= 0 && wire.from < wire.to);
    const row = rank(
      children.length,
      forward.map((wire) => wire.from),
      forward.map((wire) => wire.to),
    );
    return { children, wires, row, childAt };
  }
}
