/** A graph's structure. A node is its number in `walk()` order. */

import { applySeries } from "./rows";
import type { Body, GraphEntry, Look, Mark, Nesting, Note, Op, Structure, Value } from "./wire";

export type Use = Structure["uses"][number][number];

export const WIDTH = 7;
export const ID = 0;
export const OP = 1;
export const SCOPE = 2;
export const OUTPUTS = 3;
export const USES = 4;
export const MARK = 5;
export const NESTING = 6;

export interface Subgraph {
  body: Body;
  caller: number;
  first: number;
  /** Whether it is just a piece of its caller's graph, as a partition is. */
  inPlace: boolean;
}

/** The notes that say something is wrong, errors first. */
export function problemsOf({ notes }: Mark): Note[] {
  if (!notes) return [];
  return [...notes.filter(isError), ...notes.filter(({ severity = "warning" }) => severity === "warning")];
}

export function isError({ severity }: Note): boolean {
  return severity === "error";
}

export class Graph {
  readonly size: number;
  readonly cells: Int32Array;
  readonly tables: Structure;
  /** By index in the table of ids. -1 for an id that no node of this graph has. */
  readonly nodeOfId: Int32Array;
  readonly subgraphs: Subgraph[] = [];
  /** The subgraph that directly holds each node, or -1. */
  readonly holder: Int32Array;
  private byId?: Map<string, number>;
  private usersOf?: number[][];
  private partitions?: Map<string, number>;

  constructor(
    public entry: GraphEntry,
    series: Structure[],
  ) {
    const names = ["ids", "ops", "scopes", "outputs", "uses", "marks", "nestings"] as const;
    const { cells, tables } = applySeries(series, [...names], WIDTH);
    // Python 3.10 writes some empty lists that later releases leave out.
    for (const nesting of tables.nestings) if (!nesting.bodies?.length) nesting.bodies = undefined;
    for (const mark of tables.marks) if (!mark.notes?.length) mark.notes = undefined;
    for (const { look } of tables.ops) if (!look.weights?.length) look.weights = undefined;
    this.cells = cells;
    this.tables = tables;
    this.size = cells.length / WIDTH;
    this.nodeOfId = new Int32Array(tables.ids.length).fill(-1);
    this.holder = new Int32Array(this.size).fill(-1);
    for (let node = 0; node < this.size; node++) {
      this.nodeOfId[cells[node * WIDTH + ID]] = node;
      const bodies = tables.nestings[cells[node * WIDTH + NESTING]].bodies;
      if (bodies) this.addSubgraphs(node, bodies);
    }
  }

  private addSubgraphs(caller: number, bodies: Body[]): void {
    let first = caller + 1;
    for (const body of bodies) {
      this.holder.fill(this.subgraphs.length, first, first + body.size);
      const inPlace = body.kind === "partition" || body.kind === "module";
      this.subgraphs.push({ body, caller, first, inPlace });
      first += body.size;
    }
  }

  id(node: number): string {
    return this.tables.ids[this.cells[node * WIDTH + ID]];
  }

  name(node: number): string {
    const holder = this.subgraphs[this.holder[node]];
    if (!holder) return this.id(node);
    return this.id(node).slice(this.id(holder.caller).length + holder.body.name.length + 2);
  }

  op(node: number): Op {
    return this.tables.ops[this.cells[node * WIDTH + OP]];
  }

  look(node: number): Look {
    return this.op(node).look;
  }

  scope(node: number): number {
    return this.cells[node * WIDTH + SCOPE];
  }

  module(node: number): string {
    return this.tables.scopes[this.scope(node)]?.[1] ?? "";
  }

  outputs(node: number): Value[] {
    return this.tables.outputs[this.cells[node * WIDTH + OUTPUTS]];
  }

  uses(node: number): Use[] {
    return this.tables.uses[this.cells[node * WIDTH + USES]];
  }

  /** The node that one of `node`'s uses names, or -1 if the graph lacks it. */
  used(node: number, use: Use): number {
    return this.nodeOfId[this.cells[node * WIDTH + ID] - use[0]];
  }

  mark(node: number): Mark {
    return this.tables.marks[this.cells[node * WIDTH + MARK]];
  }

  /** The nodes at which something failed. */
  errors(): number[] {
    const failed = this.tables.marks.map(({ notes }) => notes?.some(isError));
    return failed.includes(true) ? this.all().filter((node) => failed[this.cells[node * WIDTH + MARK]]) : [];
  }

  nesting(node: number): Nesting {
    return this.tables.nestings[this.cells[node * WIDTH + NESTING]];
  }

  find(id: string): number | undefined {
    this.byId ??= new Map(this.all().map((node) => [this.id(node), node]));
    return this.byId.get(id);
  }

  all(): number[] {
    return Array.from({ length: this.size }, (_, node) => node);
  }

  users(node: number): number[] {
    if (!this.usersOf) {
      this.usersOf = [];
      for (let user = 0; user < this.size; user++) {
        for (const use of this.uses(user)) {
          const used = this.used(user, use);
          this.usersOf[used] ??= [];
          if (this.usersOf[used].at(-1) !== user) this.usersOf[used].push(user);
        }
      }
    }
    return this.usersOf[node] ?? [];
  }

  /** The backend's name, and the partition's number in program order. */
  partitionName(node: number): string | undefined {
    const { partition } = this.mark(node);
    if (!partition) return undefined;
    this.partitions ??= new Map(
      this.all()
        .filter((call) => this.mark(call).partition === this.id(call))
        .map((call, index) => [this.id(call), index + 1]),
    );
    const call = this.find(partition);
    if (call === undefined) return partition;
    if (!this.mark(call).backend) return this.look(call).label;
    return `${this.look(call).label} ${this.partitions.get(partition) ?? ""}`.trim();
  }
}
