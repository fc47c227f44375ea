/**
 * Builds the picture of a graph, one open group at a time.
 *
 * An edge that crosses an open group's border goes through a port on it. A long edge gets no
 * ports: it is a chip at each end, and a line between the two outer boxes if those are near.
 *
 * Building is a generator that yields each layout problem, and now and then nothing, so that a
 * browser can hand large problems to a worker and stay responsive. `buildNow` needs neither.
 */

import type { Layout, Problem } from "../layout/problem";
import { solve } from "../layout/solve";
import type { Changes } from "./changes";
import { chip, incomingChip, outgoingChip } from "./chips";
import { type Connection, plan } from "./connections";
import { ARROW, Faces, INSET } from "./faces";
import { type Flow, LONG_EDGE } from "./flow";
import { type Folds, isOpen, shownLayer } from "./folds";
import { type Child, Group, groupBy, holds, opsOf } from "./group";
import { type Box, type Frame, PAGER_WIDTH, SPREAD_WIDTH, type Spot, spotOf } from "./picture";
import type { Grouping } from "./places";
import { CAPTION, measure, TITLE } from "./text";
import { Tree } from "./tree";
import { type Wire, Wirings } from "./wiring";

export type Building<T> = Generator<Problem | undefined, T, Layout | undefined>;

/** A long edge is drawn all the same where groups have brought its ends this close. */
const NEAR_ROWS = 12;
const MOST_RESULTS = 3;
const PADDING = 14;
const CACHED_EDGES = 1500;

/** The values that a frame's parent leads to it, expects from it, and leaves to its chips. */
interface Border {
  ins: number[];
  outs: number[];
  chipped: number[];
}

export class Scene {
  readonly tree: Tree;
  readonly faces: Faces;
  readonly wirings: Wirings;
  /** Layers repeat, so most frames pose a problem that has been solved. */
  private readonly layouts = new Map<string, Layout>();
  private readonly copies = new Map<string, Group>();

  constructor(
    readonly flow: Flow,
    grouping: Grouping,
    readonly changes?: Changes,
    everyOp = false,
  ) {
    this.tree = new Tree(flow, grouping, changes, everyOp);
    this.faces = new Faces(flow, grouping, changes);
    this.wirings = new Wirings(this.tree);
  }

  build(folds: Folds): Building<Frame> {
    return this.frame(this.tree.root, "", 0, folds, { ins: [], outs: [], chipped: this.flow.leaving });
  }

  /** The innermost visible box that is or holds an op. */
  locate(frame: Frame, op: number, parent?: Spot): Spot | undefined {
    const group = frame.contents;
    const index = this.wirings.of(group).childAt[group.indexOf(op)];
    if (index === undefined) return parent;
    const spot = spotOf(frame, index, parent);
    return spot.box.frame ? this.locate(spot.box.frame, op, spot) : spot;
  }

  private *frame(owner: Group, key: string, level: number, folds: Folds, offered: Border): Building<Frame> {
    const layer = shownLayer(folds, key, owner);
    if (layer !== undefined) this.tree.children(owner);
    const whole = layer === undefined ? owner : owner.layers[layer];
    const chains = this.tree
      .children(whole)
      .filter(
        (child): child is Group =>
          typeof child !== "number" &&
          child.kind === "views" &&
          isOpen(folds, `${key}/${child.name}`, level, child),
      );
    const group = chains.length ? this.unchained(whole, chains) : whole;
    const { border, outer } =
      layer === undefined ? { border: offered, outer: undefined } : this.borderOfLayer(owner, group, offered);
    const { children, wires, row } = this.wirings.of(group);
    // The first op of an open chain takes the chain's key, and so its place on the screen.
    const heirs = new Map(chains.map(({ ops, name }) => [ops[0], name]));
    const keys = children.map(
      (child, i) => `${key}/${typeof child === "number" ? (heirs.get(child) ?? i) : child.name}`,
    );
    const rows = Array.from(row);
    const borders = new Map<number, Border>();
    const borderOf = (child: number) => {
      if (!borders.has(child)) borders.set(child, { ins: [], outs: [], chipped: [] });
      return borders.get(child) as Border;
    };
    const open = children.map(
      (child, i) => typeof child !== "number" && isOpen(folds, keys[i], level + 1, child),
    );

    const connections: Connection[] = [];
    const inChips = new Map<number, number[]>();
    const inPorts = new Map<number, number>();
    const loops = new Set<number>();
    const hasPort = new Set(border.ins);
    for (const wire of wires) {
      const { value, to } = wire;
      let { from } = wire;
      const through = wire.short && !this.feedsEveryLayer(children[to], wire, folds, keys[to]);
      if (from < 0 && hasPort.has(value)) {
        if (!inPorts.has(value)) inPorts.set(value, rows.push(-1) - 1);
        from = inPorts.get(value) as number;
      } else if (from === to) {
        loops.add(to);
        continue;
      } else if (from > to && row[from] - row[to] <= LONG_EDGE) {
        connections.push({ value, from: to, to: from, back: true });
        continue;
      } else if (from < 0 || from > to || (!wire.short && row[to] - row[from] > NEAR_ROWS)) {
        if (from >= 0) borderOf(from).chipped.push(value);
        if (!inChips.has(to)) inChips.set(to, []);
        inChips.get(to)?.push(value);
        continue;
      }
      if (open[from]) borderOf(from)[through ? "outs" : "chipped"].push(value);
      if (open[to] && through) borderOf(to).ins.push(value);
      connections.push({ value, from, to });
    }
    const outPorts = new Map<number, number>();
    const lastRow = rows.reduce((most, r) => Math.max(most, r), 0) + 1;
    for (const values of this.sharingPorts(group, [...new Set(border.outs)])) {
      const from = this.wirings.maker(group, values[0]);
      if (from < 0) continue;
      const to = rows.push(lastRow) - 1;
      for (const value of values) {
        outPorts.set(value, to);
        if (open[from]) borderOf(from).outs.push(value);
        connections.push({ value, from, to });
      }
    }
    for (const value of border.chipped) borderOf(this.wirings.maker(group, value)).chipped.push(value);

    const boxes: Box[] = [];
    for (let i = 0; i < children.length; i++) {
      const child = children[i];
      const face = this.faces.of(child, group.place.module);
      const box: Box = { child, key: keys[i], face, width: face.width, height: face.height, chips: [] };
      if (open[i]) {
        box.frame = yield* this.frame(child as Group, keys[i], level + 1, folds, borderOf(i));
        box.width = box.frame.width;
        box.height = box.frame.height;
      } else {
        const [ins, outs] = [inChips.get(i), borders.get(i)?.chipped];
        if (loops.has(i)) box.chips.push({ kind: "loop", text: "", width: 4, values: [] });
        if (ins) box.chips.push(incomingChip(this.flow, child, ins));
        if (outs?.length) box.chips.push(outgoingChip(this.flow, child, [...new Set(outs)]));
        if (face.ghost) box.chips.push(chip("ghost", face.ghost));
      }
      boxes.push(box);
      if (i % 1000 === 999) yield;
    }

    yield;
    const { problem, nets, netsOf, edges } = plan(
      boxes,
      inPorts.size ? rows.map((r) => r + 1) : rows,
      connections,
      this.faces,
    );
    const layout = yield* this.solved(problem);
    const frame: Frame = {
      group: owner,
      contents: group,
      layer,
      boxes,
      nets,
      netsOf,
      edges,
      layout,
      left: 0,
      top: 0,
      width: layout.width,
      height: layout.height,
      ins: new Map(),
      outs: new Map(),
    };
    if (owner.kind !== "root") this.pad(frame, [...inPorts.values()], outPorts.size > 0);
    for (const [value, port] of inPorts)
      frame.ins.set(outer?.get(value) ?? value, frame.left + layout.x[port]);
    for (const [value, port] of outPorts)
      frame.outs.set(outer?.get(value) ?? value, frame.left + layout.x[port]);
    return frame;
  }

  /** An open chain has no frame. Its ops stand in its place, in a copy of the group round it. */
  private unchained(group: Group, chains: Group[]): Group {
    const key = String(chains.map(({ ops }) => ops[0]));
    const copy =
      this.copies.get(key) ?? new Group(group.kind, group.title, group.type, group.place, group.ops);
    const open = new Set<Child>(chains);
    copy.children ??= this.tree
      .children(group)
      .flatMap((child) => (open.has(child) ? Array.from(opsOf(child)) : child));
    this.copies.set(key, copy);
    return copy;
  }

  /** Many values that one group makes only for the graph's output, as a cache's are, share a port. */
  private sharingPorts(group: Group, values: number[]): number[][] {
    if (values.length <= MOST_RESULTS) return values.map((value) => [value]);
    const { flow, wirings } = this;
    const makerOf = (value: number) => {
      const maker = wirings.maker(group, value);
      const child = wirings.of(group).children[maker];
      if (typeof child !== "object") return `${value}`;
      const users = Array.from(flow.edgesFrom(flow.source(value))).filter((e) => flow.value[e] === value);
      const result = users.every(
        (e) => holds(child, flow.to[e]) || flow.graph.look(flow.nodes[flow.to[e]]).form === "output",
      );
      return result ? maker : `${value}`;
    };
    return groupBy(values, makerOf);
  }

  private *solved(problem: Problem): Building<Layout> {
    const key = problem.from.length + problem.row.length < CACHED_EDGES ? JSON.stringify(problem) : "";
    const layout = this.layouts.get(key) ?? ((yield problem) as Layout);
    if (key) this.layouts.set(key, layout);
    return layout;
  }

  /** Such a value, as a mask or a rotary table is, stands for long edges in a folded stack. */
  private feedsEveryLayer(child: Child, wire: Wire, folds: Folds, key: string): boolean {
    if (!wire.long || typeof child === "number" || shownLayer(folds, key, child) === undefined) return false;
    return this.wirings.imports(child.layers[child.layers.length - 1]).includes(wire.value);
  }

  /**
   * A layer takes from the one before it what the first takes from outside, and passes on what
   * the last gives out. So its values use those ports. `outer` says which stands for which.
   */
  private borderOfLayer(stack: Group, layer: Group, offered: Border) {
    const { flow, wirings } = this;
    const outer = new Map<number, number>();
    const standIn = (inner: number[], ports: number[]) => {
      const free = [...new Set(ports)].sort((a, b) => flow.source(a) - flow.source(b));
      return inner.filter((value) => {
        const like = (text: (value: number) => string) =>
          free.findIndex((port) => text(port) === text(value));
        let at = like((each) => this.faces.label([each]));
        if (at < 0 && stack.resizes) at = like((each) => this.faces.label([each]).replace(/\d+(?=×|$)/g, ""));
        return at >= 0 && outer.set(value, free.splice(at, 1)[0]);
      });
    };
    const imports = wirings.imports(layer).sort((a, b) => flow.source(a) - flow.source(b));
    const handed = imports.filter((value) => stack.indexOf(flow.source(value)) >= 0);
    const ins = standIn(
      handed,
      offered.ins.filter((value) => !imports.includes(value)),
    );
    const exports = wirings.exports(layer, stack);
    const passed = [...exports].flatMap(([value, taken]) => (taken ? value : []));
    const outs = standIn(
      passed.filter((value) => !offered.outs.includes(value)),
      offered.outs.filter((value) => !exports.has(value)),
    );
    const border = {
      ins: [...offered.ins, ...ins],
      outs: [...offered.outs, ...outs],
      chipped: [...offered.chipped, ...passed.filter((value) => !outs.includes(value))],
    };
    return { border, outer };
  }

  /** Adds the header and the margins, with the title clear of the lines that come in. */
  private pad(frame: Frame, inPorts: number[], hasOutPorts: boolean): void {
    const { group, layout } = frame;
    const title = INSET + ARROW + measure(this.faces.of(group, "").title, TITLE) + 12;
    const controls =
      frame.layer !== undefined ? PAGER_WIDTH + SPREAD_WIDTH : group.layers.length ? SPREAD_WIDTH : 0;
    const xs = inPorts.map((port) => layout.x[port]);
    const first = xs.reduce((a, b) => Math.min(a, b), Number.POSITIVE_INFINITY);
    const last = xs.reduce((a, b) => Math.max(a, b), Number.NEGATIVE_INFINITY);
    const gutter = frame.layer === undefined ? 0 : 16;
    const type = group.type ? Math.min(measure(group.type, CAPTION), 170) + 8 : 0;
    const header = title + type + 12 + controls;
    frame.left = Math.max(PADDING, title - first, (header - layout.width - gutter) / 2);
    // The class goes in the first gap between the lines that is wide enough for it.
    const typeAt = xs
      .sort((a, b) => a - b)
      .reduce((at, x) => (frame.left + x < at + type ? Math.max(at, frame.left + x + 8) : at), title);
    const pastPorts = Math.max(frame.left + last, typeAt + type - 8) + 12 + controls;
    frame.width = Math.max(frame.left + layout.width + PADDING + gutter, header, pastPorts);
    // A problem in a layer that is out of sight shows on its stack.
    const face = this.faces.of(group, "");
    const problem = [face.left, face.right].find((each) => each?.tone === "note");
    const hidden =
      frame.layer !== undefined &&
      problem?.node !== undefined &&
      !holds(group.layers[frame.layer], this.flow.opOf[problem.node]);
    frame.badges = {
      left: hidden ? problem : this.faces.oddity(group, frame.layer),
      right: frame.layer === undefined ? undefined : this.faces.variety(group, frame.layer),
    };
    const badged = frame.boxes.slice(0, 1).some((box) => (box.frame?.badges ?? box.face).left);
    frame.top = (inPorts.length ? 24 : 36) + (badged ? 8 : 0);
    frame.height = frame.top + layout.height + (hasOutPorts ? 0 : PADDING);
  }
}

export function buildNow<T>(building: Building<T>): T {
  let step = building.next();
  while (!step.done) step = building.next(step.value && solve(step.value));
  return step.value;
}
