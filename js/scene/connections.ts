/** Turns the connections of one frame into a layout problem: nets, labels and ports. */

import { FREE, type Problem } from "../layout/problem";
import { type Faces, OVERHANG } from "./faces";
import { groupBy, sizeOf } from "./group";
import { type Box, CARDS, CHIP_GAP, type Edge, type Frame, type Net } from "./picture";
import { measure, SMALL } from "./text";

/** One value from a box or a port to another. Ports are numbered after the boxes. */
export interface Connection {
  value: number;
  from: number;
  to: number;
  /** The value runs the other way. */
  back?: boolean;
}

export type Plan = Pick<Frame, "nets" | "netsOf" | "edges"> & { problem: Problem };

const MOST_LABELS = 3;
const SPACING = 16;

export function plan(boxes: Box[], rows: number[], connections: Connection[], faces: Faces): Plan {
  const result = new Planner(boxes, rows, faces);
  const bySource: Connection[][] = [];
  for (const connection of connections) {
    bySource[connection.from] ??= [];
    bySource[connection.from].push(connection);
  }
  bySource.forEach((leaving, from) => {
    result.addSource(from, leaving);
  });
  result.finish();
  return result;
}

class Planner {
  readonly nets: Net[] = [];
  readonly netsOf: Frame["netsOf"] = [];
  readonly edges: Edge[] = [];
  readonly problem: Problem;
  /** By box: the edges that stop at an open group's border. */
  private readonly stopping = new Map<number, number[]>();

  constructor(
    private readonly boxes: Box[],
    row: number[],
    private readonly faces: Faces,
  ) {
    const zeros = () => new Array<number>(row.length).fill(0);
    const [width, height, beside, mouth, mass, below] = Array.from({ length: 6 }, zeros);
    this.problem = {
      width,
      height,
      beside,
      mouth,
      mass,
      row,
      below,
      minor: [],
      from: [],
      to: [],
      net: [],
      leave: [],
      enter: [],
    };
  }

  addSource(from: number, leaving: Connection[]): void {
    const box: Box | undefined = this.boxes[from];
    const forward = leaving.filter(({ back }) => !back);
    const bundles = forward.length > 1 ? this.bundle(box, forward) : forward.length ? [forward] : [];
    for (const connection of leaving) if (connection.back) bundles.unshift([connection]);
    const first = this.nets.length;
    // The last net leaves from the middle of the box, so it should be the one that matters most.
    if (bundles.length > 1) bundles.sort((a, b) => this.weight(a) - this.weight(b));
    for (const bundle of bundles) {
      const values = bundle.length === 1 ? [bundle[0].value] : [...new Set(bundle.map((c) => c.value))];
      const { back } = bundle[0];
      const label =
        box && !box.frame && !back && bundles.length <= MOST_LABELS
          ? this.faces.annotated(values, () => bundle.map(({ to }) => this.boxes[to]?.child))
          : "";
      const isSaid = box?.face.shape === "label" && label === box.face.caption;
      this.nets.push({ values, label: isSaid ? "" : label, offset: 0, back });
    }
    if (box) {
      this.netsOf[from] = bundles.map((_, i) => first + i);
      this.spread(from, this.nets.slice(first));
    }
    bundles.forEach((bundle, i) => {
      const reached = bundle.length > 1 ? new Set<string>() : undefined;
      for (const { value, to } of bundle) {
        const port = bundle[0].back ? undefined : this.boxes[to]?.frame?.ins.get(value);
        if (reached?.has(`${to} ${port}`)) continue;
        reached?.add(`${to} ${port}`);
        this.addEdge(first + i, from, to, port);
      }
    });
  }

  private weight(bundle: Connection[]): number {
    if (bundle[0].back) return -1;
    return bundle.reduce((most, { value, to }) => {
      const target: Box | undefined = this.boxes[to];
      const stops = target?.frame && !target.frame.ins.has(value);
      return Math.max(most, !target || stops ? 0 : sizeOf(target.child));
    }, 0);
  }

  /** Values that go from one closed box or port to the same closed boxes or ports share a line. */
  private bundle(box: Box | undefined, leaving: Connection[]): Connection[][] {
    const byValue = groupBy(leaving, (connection) => connection.value);
    const isOp = typeof box?.child === "number";
    if (byValue.length === 1 || (isOp && byValue.length <= MOST_LABELS)) return byValue;
    const merged = groupBy(byValue, (connections) => {
      const { value } = connections[0];
      if (connections.some(({ to }) => this.boxes[to]?.frame?.ins.has(value))) return value;
      return `${box?.frame?.outs.get(value)} ${connections.map(({ to }) => to)}`;
    });
    return merged.map((bundles) => bundles.flat());
  }

  /** Gives each net of a box the point at which it leaves, with room for its label. */
  private spread(from: number, nets: Net[]): void {
    const box = this.boxes[from];
    if (box.frame) {
      const { outs } = box.frame;
      const loose = nets.filter((net) => !outs.has(net.values[0]));
      const spots = freeSpots(box, outs, loose.length);
      for (const net of nets)
        net.offset = (outs.get(net.values[0]) ?? spots[loose.indexOf(net)]) - box.width / 2;
      return;
    }
    const last = nets[nets.length - 1];
    let at = 0;
    for (let i = nets.length - 2; i >= 0; i--) {
      if (nets[i].label === last.label) nets[i].label = "";
      at -= nets[i].label ? measure(nets[i].label, SMALL) + SPACING : nets.length > 12 ? 6 : SPACING;
      nets[i].offset = at;
    }
    box.width = Math.max(
      box.width,
      2 * SPACING - at,
      nets.length <= MOST_LABELS ? Math.min(24 - 2 * at, 300) : 0,
    );
    const shift = Math.max(0, 12 - at - box.width / 2);
    for (const net of nets) net.offset += shift;
    this.problem.below[from] = nets.some((net) => net.label) ? this.faces.labelRoom : 0;
    this.problem.beside[from] = Math.max(0, shift + measure(last.label, SMALL) - box.width / 2);
  }

  private addEdge(net: number, from: number, to: number, port: number | undefined): void {
    const { problem } = this;
    const target: Box | undefined = this.boxes[to];
    const { back } = this.nets[net];
    const arrow = !!target && target.face.shape !== "label" && port === undefined && !back;
    const edge = this.edges.push({ net, from, to, arrow }) - 1;
    problem.from.push(from);
    problem.to.push(to);
    problem.net.push(net);
    const source: Box | undefined = this.boxes[from];
    const isSideInput = typeof source?.child === "object" && source.child.prepares;
    problem.minor.push(+(!!back || isSideInput || (!!target?.frame && port === undefined)));
    problem.leave.push(this.nets[net].offset);
    problem.enter.push(!target ? 0 : port === undefined ? FREE : port - target.width / 2);
    if (target?.frame && port === undefined) this.stopping.set(to, [...(this.stopping.get(to) ?? []), edge]);
  }

  finish(): void {
    const { problem } = this;
    this.boxes.forEach((box, i) => {
      const { left, right } = box.face;
      const stacked = typeof box.child !== "number" && box.child.layers.length > 0;
      const chips = box.chips.reduce((sum, chip) => sum + CHIP_GAP + chip.width, stacked ? CARDS : 0);
      const badges = Math.max(left?.width ?? 0, right?.width ?? 0, 2 * OVERHANG) - OVERHANG;
      problem.width[i] = box.width;
      problem.height[i] = box.height;
      if (stacked) problem.below[i] += CARDS;
      problem.beside[i] = Math.max(problem.beside[i], chips);
      problem.mouth[i] = box.face.shape === "label" ? 0 : box.width / 2 - badges - 7;
      problem.mass[i] = sizeOf(box.child);
    });
    for (const [to, edges] of this.stopping) {
      const box = this.boxes[to];
      const spots = freeSpots(box, (box.frame as Frame).ins, edges.length);
      edges.forEach((edge, i) => {
        problem.enter[edge] = spots[i] - box.width / 2;
      });
    }
  }
}

/** Points on an open group's border, beside its ports, for edges that go no further. */
function freeSpots(box: Box, ports: Map<number, number>, count: number): number[] {
  let start = ports.size ? 0 : box.width / 2 - (count + 1) * SPACING;
  for (const x of ports.values()) start = Math.max(start, x);
  start = Math.max(start, SPACING);
  const step = Math.min(2 * SPACING, (box.width - 8 - start) / (count + 1));
  return Array.from({ length: count }, (_, i) => start + (i + 1) * step);
}
