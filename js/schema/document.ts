/** Decodes the parts of a Document as they are asked for, each once. */

import { type Archive, inflate } from "./archive";
import { Change } from "./change";
import { Details } from "./details";
import { bytesOf, elements } from "./format";
import { Graph } from "./graph";
import type {
  ChangeEntry,
  Event,
  Links,
  Manifest,
  MemoryUse,
  ModuleTable,
  Outline,
  OverlayEntry,
  Section,
  Summary,
  Values,
} from "./wire";

export interface Overlay extends OverlayEntry {
  values: Map<number, number | string>;
  /** Lists of nodes that share one value, which is stored on the first. */
  shared: number[][];
  /** The nodes whose value could not be worked out, which every total leaves out. */
  unknown: number[];
}

/** For a quantised graph, the type that each op computes in. Its output has the dequantised one. */
export const computeDtypes = new WeakMap<Graph, Map<number, string>>();

/** The parameters of each module, by its path. */
export const parameterCounts = new WeakMap<Graph, Map<string, number | null>>();

/** Gives a graph that was stored with no table of modules the root's row, from its weights' nodes. */
function weightTotal(graph: Graph): ModuleTable | undefined {
  // By name, since a module may be called twice and two partitions may each hold a weight.
  const seen = new Set<string>();
  let [parameters, bytes] = [0, 0];
  for (const node of graph.all()) {
    const { look, role } = graph.op(node);
    const isRead = look.form === "weight" && (role !== "parameter" || graph.users(node).length);
    for (const [name, value] of isRead
      ? [[look.label, graph.outputs(node)[0]] as const]
      : (look.weights ?? [])) {
      const path = `${name === role ? node : graph.module(node)}.${name}`;
      if (!value || seen.has(path)) continue;
      seen.add(path);
      bytes += bytesOf(value) ?? 0;
      if (role === "parameter") parameters += elements(value) ?? 0;
    }
  }
  if (bytes) return { rows: [["", null, parameters || null, bytes, null, null, null, []]], notes: [] };
}

export class Document {
  private readonly cache = new Map<string, Promise<unknown>>();
  /** Asks the kernel, while there is one, for an archive that leaves out no graph. */
  fetchWhole?: () => Promise<Archive>;

  /** A newer archive may take this one's place: chunks are named by their content. */
  constructor(public archive: Archive) {}

  get manifest(): Manifest {
    return this.archive.manifest;
  }

  graph(stage: number): Promise<Graph> {
    const entry = this.manifest.graphs[stage];
    return this.once(`graph ${stage} ${entry.structure}`, async () => {
      const graph = new Graph(entry, await this.series(entry.structure));
      const dtypes = entry.overlays.find(
        ({ name, combine }) => name === "compute_dtype" && combine === "count",
      );
      if (dtypes) computeDtypes.set(graph, (await this.overlay(dtypes)).values as Map<number, string>);
      const rows = entry.modules ? (await this.chunk<ModuleTable>(entry.modules)).rows : [];
      parameterCounts.set(graph, new Map(rows.map(([path, , parameters]) => [path, parameters])));
      return graph;
    });
  }

  details(stage: number): Promise<Details> {
    const { details } = this.manifest.graphs[stage];
    return this.once(`details ${details}`, async () => new Details(await this.series(details)));
  }

  overlay(entry: OverlayEntry): Promise<Overlay> {
    const reasons = this.manifest.graphs
      .find(({ overlays }) => overlays.includes(entry))
      ?.overlays.find(({ name }) => name === `${entry.name}_unknown`);
    return this.once(`overlay ${JSON.stringify([entry, reasons])}`, async () => {
      const unknown = reasons ? [...(await this.overlay(reasons)).values.keys()] : [];
      const { steps, values, shared = [] } = await this.chunk<Values>(entry.chunk);
      const result = new Map<number, number | string>();
      let node = 0;
      values.forEach((value, i) => {
        node += steps[i];
        const number = typeof value === "string" && entry.combine !== "count";
        result.set(node, number ? Number(value.replace("inf", "Infinity")) : value);
      });
      return { ...entry, values: result, shared, unknown };
    });
  }

  async summary(stage: number): Promise<Summary["tables"]> {
    const { summary } = this.manifest.graphs[stage];
    return summary ? (await this.chunk<Summary>(summary)).tables : [];
  }

  async costs(stage: number): Promise<[ModuleTable?, MemoryUse?]> {
    const { modules, memory } = this.manifest.graphs[stage];
    const table = modules ? await this.chunk<ModuleTable>(modules) : weightTotal(await this.graph(stage));
    return [table, memory ? await this.chunk(memory) : undefined];
  }

  async outline(): Promise<Section[]> {
    const { outline } = this.manifest;
    return outline
      ? (await this.chunk<Outline>(outline)).sections.map((each) => currentSection(each, this.manifest))
      : [];
  }

  /** A widget leaves the graphs of a trace in the kernel until they are opened. */
  holds(stage: number): boolean {
    return !!this.manifest.graphs[stage].structure;
  }

  incoming(stage: number): ChangeEntry | undefined {
    return this.manifest.changes.find((change) => change.after === stage);
  }

  /** The stages that lead to this one, nearest first. */
  ancestors(stage: number): number[] {
    const result: number[] = [];
    for (let c = this.incoming(stage); c && c.before < c.after; c = this.incoming(c.before)) {
      result.push(c.before);
    }
    return result;
  }

  /** From a compile's graph to that of its recompile. */
  difference(before: number | undefined, after: number): ChangeEntry | undefined {
    return this.manifest.differences?.find((entry) => entry.before === before && entry.after === after);
  }

  /** `before` must be one of the ancestors of `after`, or have a difference that leads to it. */
  change(before: number, after: number): Promise<Change> {
    return this.once(`change ${before} ${after}`, async () => {
      const entry = (this.difference(before, after) ?? this.incoming(after)) as ChangeEntry;
      if (entry.before !== before) {
        const parts = [this.change(before, entry.before), this.change(entry.before, after)];
        const [first, last] = await Promise.all(parts);
        return first.followedBy(last);
      }
      const { graphs } = this.manifest;
      return new Change(graphs[before].size, graphs[after].size, await this.chunk<Links>(entry.chunk));
    });
  }

  /** The counterparts of nodes in another stage. There are none if no changes join the two. */
  async follow(nodes: number[], from: number, to: number): Promise<number[]> {
    const above = [to, ...this.ancestors(to)];
    const shared =
      [from, ...this.ancestors(from)].find((stage) => above.includes(stage)) ??
      (this.difference(from, to) ?? this.difference(to, from))?.before;
    if (shared === undefined || !nodes.length) return [];
    let current = nodes;
    if (shared !== from) {
      const change = await this.change(shared, from);
      current = [...new Set(current.flatMap((node) => change.into(node).before))];
    }
    if (shared !== to) {
      const change = await this.change(shared, to);
      current = [...new Set(current.flatMap((node) => change.from(node).after))];
    }
    return current;
  }

  private async series<T extends { base: string | null }>(key: string): Promise<T[]> {
    const chunks: T[] = [];
    for (let next: string | null = key; next; next = chunks[0].base) {
      if (chunks.length >= this.manifest.graphs.length) throw new Error("A graph builds on itself.");
      chunks.unshift(await this.chunk<T>(next));
    }
    return chunks;
  }

  private chunk<T>(key: string): Promise<T> {
    return this.once(key, async () => {
      try {
        const bytes = this.archive.chunk(key);
        if (bytes) return (typeof bytes === "string" ? JSON.parse(bytes) : await inflate(bytes)) as T;
      } catch {
        throw new Error("Part of this document is damaged. Save or copy it again.");
      }
      throw new Error("Part of this document is missing. Save or copy it again.");
    });
  }

  private once<T>(key: string, make: () => Promise<T>): Promise<T> {
    if (!this.cache.has(key)) this.cache.set(key, make());
    return this.cache.get(key) as Promise<T>;
  }
}

/** Converts a section of an earlier release, which listed each attempt's events. So does `format/older.py`. */
export function currentSection(
  { events, ...section }: Section & { events?: Event[] },
  { graphs }: Pick<Manifest, "graphs">,
): Section {
  if (!events?.length) return { ...section, accounts: section.accounts ?? [] };
  if (section.accounts) return { ...section, abandoned: events.some(({ kind }) => kind === "abandoned") };
  const { path, title, where } = section;
  const own = graphs.filter((graph) => String(graph.path) === String(path)).map(({ name }) => name);
  return { ...section, accounts: [{ id: path.at(-1) ?? "", title, where, events, graphs: own }] };
}
