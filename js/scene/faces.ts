/** What is written on each box, and how large that makes it. */

import type { Link } from "../schema/change";
import { parameterCounts } from "../schema/document";
import { count, parameterText, shapeText, shortModule, valueText } from "../schema/format";
import { isError, problemsOf } from "../schema/graph";
import type { Look, Mark, Note, Value } from "../schema/wire";
import type { Changes } from "./changes";
import type { Flow } from "./flow";
import { type Child, type Group, holds } from "./group";
import { isObserver, ROW } from "./hiding";
import { type Grouping, relative } from "./places";
import { BADGE, CAPTION, measure, SMALL, shorten, TITLE } from "./text";
import { differenceText } from "./variants";
import { HEAVY } from "./work";

export const HEAD = 28;
export const ROW_HEIGHT = 17;
export const INSET = 10;
export const ARROW = 13;
/** How far a badge sticks out past its box's side. */
export const OVERHANG = 8;
/** The name that a lowering gives to a number in the code, once it has made a tensor of it. */
const LIFTED = /^_lifted_tensor_constant\d+$/;
const MOST_ROWS = 4;
/** With the gap beside a title, this holds a count such as "1.23 MFLOP". */
const FLOPS_WIDTH = 56;

export type Tone = "delegated" | "fallback" | "partial" | "unknown" | Link["kind"] | "note" | "quiet";

export interface Badge {
  text: string;
  tone: Tone;
  width: number;
  /** The node that a click on it goes to. */
  node?: number;
  /** Whether it counts only ops that were rewritten one by one, in a graph where others were fused. */
  routine?: boolean;
}

export interface Row {
  name: string;
  text: string;
  nodes: number[];
}

export interface Face {
  shape: "op" | "pill" | "group" | "label";
  title: string;
  caption: string;
  rows: Row[];
  /** At the top left and the top right. */
  left?: Badge;
  right?: Badge;
  link?: Link;
  /** Neurons are told from synapses by their outline as well as their colour. */
  round?: boolean;
  /** What this op took the place of, and what was removed beside it. */
  ghost: string;
  width: number;
  height: number;
}

const STATUS_TEXT = { fallback: "fallback", partial: "partly delegated", unknown: "unknown" };

export class Faces {
  private readonly known = new Map<Child, Face>();
  private readonly labels = new Map<Value[], string>();
  private hasFusion?: boolean;

  constructor(
    private readonly flow: Flow,
    private readonly grouping: Grouping,
    readonly changes?: Changes,
  ) {}

  /** The room under a box for its label. Badges reach up into it. */
  get labelRoom(): number {
    return this.changes || this.flow.graph.tables.marks.length > 1 ? 19 : 17;
  }

  /** `module` is the path of the frame that the box is in. */
  of(child: Child, module: string): Face {
    let face = this.known.get(child);
    if (!face) {
      if (typeof child === "number") face = this.op(this.flow.nodes[child], module);
      else face = child.kind === "views" ? this.chain(child) : this.group(child);
      this.known.set(child, face);
    }
    return face;
  }

  private op(node: number, outer: string): Face {
    const { graph } = this.flow;
    const look = graph.look(node);
    const pill = look.form === "input" || look.form === "output";
    const own = pill ? "" : relative(graph.module(node), outer);
    // Inside a frame, a module's name says most. In a flat graph, the last part of its path does.
    const module = this.grouping === "module" ? own : shortModule(own);
    const rows = this.rows(node);
    const caption =
      this.grouping === "module" || rows.length ? module || look.caption : look.caption || module;
    const link = this.changes?.change.changed(node);
    const { notes } = graph.mark(node);
    const problems = problemsOf(graph.mark(node));
    const named = problems.length === 1 || problems.some(isError);
    const problem = problems.length
      ? badge(`! ${named ? problems[0].title : count(problems.length, "problem")}`, "note")
      : undefined;
    let [left, right] = arranged(link && this.changeBadge(link), problem, this.statusBadge(node));
    const remark = notes?.find((note) => note.user == null);
    if (remark && !problem) left ??= badge(remark.title, "quiet");
    if (look.sums) right ??= badge("Σ sum", "unknown");
    const title = shorten(look.label, TITLE, 210);
    const ghost = this.ghost(node) === look.label ? "" : this.ghost(node);
    const { origin = [] } = graph.nesting(node);
    if (origin.length > 1 && !ghost)
      rows.push({ name: shorten(`from ${origin.join(", ")}`, SMALL, 210), text: "", nodes: [node] });
    return sized(
      {
        shape: pill ? "pill" : "op",
        title,
        caption: shorten(caption ?? "", CAPTION, 150),
        rows,
        left,
        right,
        link,
        ghost,
        round: look.family === "neuron",
      },
      HEAVY.includes(look.family ?? "") ? FLOPS_WIDTH : undefined,
    );
  }

  /** To be delegated is the rule, and has no badge, unless the graph has backends to tell apart. */
  private statusBadge(node: number): Badge | undefined {
    const { graph } = this.flow;
    const { status, backend } = graph.mark(node);
    if (status !== "delegated") return status ? badge(STATUS_TEXT[status], status) : undefined;
    const isRival = (other: Mark) => other.status === status && other.backend && other.backend !== backend;
    return backend && this.grouping !== "partition" && graph.tables.marks.some(isRival)
      ? badge(graph.partitionName(node) ?? backend, status)
      : undefined;
  }

  private changeBadge(link: Link): Badge {
    const taken = link.kind === "replaced" ? (this.changes as Changes).replaced(link).length : 0;
    const text = taken > 1 ? `replaced ${taken}` : link.kind;
    return badge(link.evidence === "structure" && link.kind !== "added" ? `≈ ${text}` : text, link.kind);
  }

  /** Counts the changes in a closed group. One fusion says what it made. */
  private changesBadge(links: Link[]): Badge {
    const changes = this.changes as Changes;
    const [{ kind, after }] = links;
    const isFusion = (link: Link) =>
      link.kind === "replaced" && link.after.length === 1 && changes.replaced(link).length > 1;
    if (links.length === 1 && isFusion(links[0]))
      return badge(
        `${changes.replaced(links[0]).length} ops → ${this.flow.graph.look(after[0]).label}`,
        kind,
      );
    this.hasFusion ??= changes.shown.some(({ link }) => isFusion(link));
    const isRoutine = (link: Link) => /replaced|removed/.test(link.kind) && changes.replaced(link).length < 2;
    const one = links.every((link) => link.kind === kind);
    const text =
      one && kind === "replaced"
        ? count(links.length, "rewrite")
        : `${count(links.length)} ${one ? kind : "changes"}`;
    return { ...badge(text, one ? kind : "replaced"), routine: this.hasFusion && links.every(isRoutine) };
  }

  private ghost(node: number): string {
    const { changes } = this;
    const links = changes?.byHost.get(node);
    if (!changes || !links) return "";
    const gone = links.filter((link) => link.kind !== "modified").flatMap((link) => changes.replaced(link));
    return shorten(
      gone
        .slice(0, 40)
        .map((old) => changes.baseline.look(old).label)
        .join(" "),
      SMALL,
      170,
    );
  }

  /** Weights of one shape share a row, which keeps a batch norm to one. */
  private rows(node: number): Row[] {
    const { graph, hiding } = this.flow;
    const rows: (Row & { names: string[] })[] = [];
    const add = (name: string, value: Value | undefined, source: number, via: number) => {
      const plain = value?.shape && value.dtype === "float32";
      let text = plain ? shapeText(value) : valueText(value);
      if (via >= 0 && value?.shape) {
        const look = graph.look(via);
        text = isObserver(look)
          ? `${text} ${folded(look)}`
          : `${look.caption?.split(" ")[0]} ${shapeText(value)}`;
      }
      const row = rows.find((other) => other.text === text) ?? rows[MOST_ROWS - 1];
      if (!row) rows.push({ name, text, names: [name], nodes: [source] });
      else if (!row.nodes.includes(source) || source === node) {
        row.names.push(name);
        row.nodes.push(source);
        if (row.text !== text) row.text = "";
      }
    };
    for (const [name, value] of graph.look(node).weights ?? []) add(name, value, node, -1);
    this.flow.eachInput(node, (source, _, via) => {
      if (hiding.state[source] !== ROW) return;
      add(graph.look(source).label.replace(LIFTED, "constant"), graph.outputs(source)[0], source, via);
    });
    for (const row of rows) {
      const [first, second, ...rest] = row.names;
      const two = second && first.length + second.length < 16;
      const more = rest.length + (second && !two ? 1 : 0);
      row.name = shorten(two ? `${first}, ${second}` : first, SMALL, 130) + (more ? ` +${more}` : "");
    }
    return rows;
  }

  /** A chain of views is only words on its edge: its ops, and the shape that they give. */
  private chain({ title, ops }: Group): Face {
    const caption = this.label([this.flow.nodes[ops[ops.length - 1]]]);
    const text = caption ? `${title} → ${caption}` : title;
    const width = Math.ceil(measure(text, SMALL)) + INSET;
    const link = Array.from(ops, (op) => this.changes?.change.changed(this.flow.nodes[op])).find(Boolean);
    return { shape: "label", title: text, caption, link, rows: [], ghost: "", width, height: ROW_HEIGHT };
  }

  private group(group: Group): Face {
    const { graph, nodes } = this.flow;
    let fallbacks = 0;
    const problems: number[] = [];
    const links: Link[] = [];
    const marked = graph.tables.marks.length > 1;
    for (let i = 0; (marked || this.changes) && i < group.ops.length; i++) {
      const node = nodes[group.ops[i]];
      const mark = graph.mark(node);
      if (mark.status === "fallback" || mark.status === "partial") fallbacks++;
      if (mark.notes && problemsOf(mark).length) problems.push(node);
      for (const link of this.changes?.byHost.get(node) ?? []) links.push(link);
    }
    const { origin } = group;
    let changed = links.length ? this.changesBadge(links) : undefined;
    if (origin?.link && links.every(({ kind }) => kind === origin.link?.kind))
      changed = { ...this.changeBadge(origin.link), routine: changed?.routine };
    const failed = problems.find((node) => graph.mark(node).notes?.some(isError));
    const what =
      failed === undefined ? count(problems.length, "problem") : problemsOf(graph.mark(failed))[0].title;
    const problem = problems.length ? badge(`! ${what}`, "note", failed ?? problems[0]) : undefined;
    let [left, right] = arranged(
      changed,
      problem,
      fallbacks ? badge(count(fallbacks, "fallback"), "fallback") : undefined,
    );
    const { layers } = group;
    const odd = this.oddity(group);
    // Where a badge counts fallbacks, changes or problems, that is what differs.
    if (!left && !(right && group.differences[0]?.short === "delegation")) left = odd;
    right ??= this.variety(group);
    for (const op of origin && !problem ? group.ops : []) {
      const remark = graph.mark(nodes[op]).notes?.find((note) => note.user == null);
      if (remark) left ??= badge(remark.title, "quiet", nodes[op]);
    }
    const each = this.opCount(layers[0] ?? group);
    const even = layers.length && layers.every((layer) => layer.ops.length === layers[0].ops.length);
    const ops = even ? `${layers.length} × ${count(each, "op")}` : count(this.opCount(group), "op");
    const type = origin && group.kind === "module" ? group.title : group.type;
    const amount = origin && origin.size > each ? `${each} of ${count(origin.size, "op")}` : ops;
    const caption = [shorten(type, CAPTION, 170), amount, this.parameters(group)].filter(Boolean).join(" · ");
    // A kernel's main op is its last that does more than lay out data.
    const works = (op: number) => graph.look(nodes[op]).family !== "layout";
    const main = nodes[(group.kind === "kernel" ? group.ops.findLast(works) : undefined) ?? group.ops[0]];
    const lines = group.kind === "kernel" ? [...(graph.mark(main).kernel?.lines ?? [])] : [];
    if (lines.length) {
      right ??= badge("code", "quiet", main);
      const apart = Array.from(group.ops, (op) => nodes[op]).filter((node) =>
        graph.mark(node).notes?.some(({ user }) => user != null),
      );
      if (apart.length) left ??= badge(`${apart.length} not fused`, "quiet", apart[0]);
    } else if (group.kind === "kernel" && graph.module(main)) {
      // Calls of one library op are told apart by their modules.
      lines.push(graph.module(main));
    }
    return sized({
      shape: "group",
      title: shorten(origin?.name ?? group.title, TITLE, 260),
      caption,
      rows: origin
        ? Array.from(group.ops)
            .flatMap((op) => this.rows(nodes[op]))
            .slice(0, MOST_ROWS)
        : lines.map((line) => ({ name: shorten(line, SMALL, 340), text: "", nodes: [main] })),
      link: origin?.link,
      left,
      right,
      ghost: "",
    });
  }

  /** The parameters of a module, or of a stack of them. Layers may share theirs, which their list knows. */
  private parameters(group: Group): string {
    const counts = parameterCounts.get(this.flow.graph);
    const parts = group.layers.length ? group.layers : [group];
    if (!counts || parts.some(({ kind }) => kind !== "module")) return "";
    const paths = [...new Set(parts.map(({ place }) => place.module))];
    const sum = paths.reduce((all, path) => all + (counts.get(path) ?? 0), 0);
    let parent = paths[0];
    do parent = parent.replace(/\.?[^.]*$/, "");
    while (parent && !paths.every((path) => path.startsWith(`${parent}.`)));
    const most = counts.get(parent) ?? sum;
    return sum ? `${parameterText(Math.min(sum, most))} params` : "";
  }

  /** The inputs and outputs of a branch or a nested graph have boxes, but are not ops. */
  private opCount({ ops }: Group): number {
    const { graph, nodes } = this.flow;
    if (!graph.subgraphs.length) return ops.length;
    return ops.filter((op) => !["input", "output"].includes(graph.look(nodes[op]).form)).length;
  }

  /** Says how a layer differs from most, or which layers of a stack do. */
  oddity(group: Group, shown?: number): Badge | undefined {
    const top = group.layers[shown ?? -1];
    const odd = (top?.differences.length ? [top] : group.differences.length ? [group] : group.layers).filter(
      (layer) => layer.differences.length,
    );
    if (!odd.length) return undefined;
    const [{ title, differences }] = odd;
    const own = odd[0] === group || group.differences.length > 0;
    const who = own ? "differs" : odd.length > 1 ? `${odd.length} differ` : `${shortModule(title)} differs`;
    const text = `${who}: ${differenceText(odd[0])}`;
    const telling = differences.find(({ short }) => text.includes(short)) ?? differences[0];
    return badge(text, "unknown", this.flow.nodes[telling.op]);
  }

  /** Says what is not the same in all the layers of a stack, though none of them is odd. */
  variety({ layers, resizes }: Group, shown?: number): Badge | undefined {
    if (resizes && shown !== undefined) return badge(`sizes of ${shortModule(layers[shown].title)}`, "quiet");
    const names = resizes ? ["sizes"] : [...(layers[0]?.varying ?? [])];
    return names.length ? badge(`varies: ${names.slice(0, 2).join(", ")}`, "quiet") : undefined;
  }

  /** The words beside an edge. */
  label(values: number[]): string {
    const { graph } = this.flow;
    const [only] = values;
    if (values.length !== 1 || only >= graph.size || graph.look(only).form === "output")
      return this.describe(values);
    // Thousands of nodes share a few lists of outputs.
    const outputs = graph.outputs(only);
    if (!this.labels.has(outputs)) this.labels.set(outputs, this.describe(values));
    return this.labels.get(outputs) as string;
  }

  /** Those words, and what a note says of the way to one of these boxes, such as why it was not fused. */
  annotated(values: number[], targets: () => (Child | undefined)[]): string {
    const { flow } = this;
    const label = this.label(values);
    if (this.grouping !== "kernel") return label;
    const reaches = ({ user }: Note) => {
      const op = flow.opOf[(user ? flow.graph.find(user) : undefined) ?? -1];
      return op >= 0 && targets().some((child) => child !== undefined && holds(child, op));
    };
    const note = values
      .flatMap((value) => flow.graph.mark(flow.carried(value).node).notes ?? [])
      .find(reaches);
    return note ? `${label} · ${shorten(note.title, SMALL, 300)}` : label;
  }

  private describe(values: number[]): string {
    const { graph } = this.flow;
    const texts = values.slice(0, 12).map((value) => {
      const { node, output, via } = this.flow.carried(value);
      const outputs = graph.outputs(node);
      if (graph.look(node).form === "output") return "";
      if (output === null) return outputs.length ? count(outputs.length, "value") : "";
      const made = outputs[output];
      const text =
        via < 0 ? valueText(made) : `${made?.shape ? shapeText(made) : ""} ${folded(graph.look(via))}`;
      return outputs.length > 1 && values.length === 1 ? `[${output}] ${text}` : text.trim();
    });
    if (values.length === 1) return shorten(texts[0], SMALL, 260);
    return texts[0] && texts.every((t) => t === texts[0]) && values.length <= 12
      ? `${values.length} × ${texts[0]}`
      : `${values.length} values`;
  }
}

/** What an edge or a row says of the quantiser that was folded into it. */
function folded(look: Look): string | undefined {
  return isObserver(look) ? `[${look.caption}]` : look.caption;
}

export function badge(text: string, tone: Tone, node?: number): Badge {
  const short = shorten(text, BADGE, node === undefined ? 130 : 170);
  return { text: short, tone, width: measure(short, BADGE) + 12, node };
}

/** A box has two corners for three kinds of badge. With all three, the change carries the "!". */
function arranged(change?: Badge, problem?: Badge, status?: Badge): [Badge | undefined, Badge | undefined] {
  if (!change || !problem) return [change ?? problem, status];
  return status ? [badge(`! ${change.text}`, "note", problem.node), status] : [change, problem];
}

function sized(face: Omit<Face, "width" | "height">, room = 44): Face {
  const { shape, title, caption, rows, left, right } = face;
  // An overlay's value takes the caption's place, so there is always some room for one.
  const second = shape === "pill" ? 12 : Math.max(measure(caption, CAPTION), room) + 14;
  let width = 2 * INSET + measure(title, TITLE) + second + (shape === "group" ? ARROW : 0);
  for (const row of rows)
    width = Math.max(width, 2 * INSET + measure(row.name, SMALL) + 14 + measure(row.text, SMALL));
  // Edges come in between the badges.
  const widest = Math.max(left?.width ?? 0, right?.width ?? 0);
  width = Math.max(width, shape === "pill" ? 84 : 112, widest && 2 * (widest - OVERHANG + 20));
  const height = HEAD + (shape === "group" ? 8 : rows.length ? 2 : 0) + rows.length * ROW_HEIGHT;
  return Object.assign(face, { width: Math.ceil(width / 4) * 4, height });
}
