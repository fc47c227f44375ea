// Generated from fxviz/format/wire.py by `make schema`. Do not edit.

/**
 * @minItems 11
 * @maxItems 11
 */
export type Wire = [
  Header,
  Structure,
  Details,
  Links,
  Values,
  Summary,
  Outline,
  Wording,
  SourceFacts,
  ModuleTable,
  MemoryUse
];
/**
 * One line of the program that made a node.
 *
 * Attributes:
 *     file: The file's path.
 *     line: The line's number, from 1.
 *     function: The name of the function that holds it.
 *     code: The line's text.
 *
 * Example:
 *     ```python
 *     graph["linear"].source[-1].code
 *     ```
 *
 * @minItems 4
 * @maxItems 4
 */
export type Frame = [string, number, string, string];
/**
 * @minItems 4
 * @maxItems 4
 */
export type ScopeEntry = [number | null, string, string | null, number];
/**
 * Where a memory plan puts one of a node's results.
 *
 * @minItems 5
 * @maxItems 6
 */
export type Placement =
  [string, number, number, number, number] | [string, number, number, number, number, [string, string] | null];
/**
 * The members of one record of `graph.modules()`.
 *
 * @minItems 8
 * @maxItems 8
 */
export type ModuleRow = [
  string,
  string | null,
  number | null,
  number | null,
  number | null,
  number | null,
  number | null,
  string[]
];
/**
 * A tensor in a memory plan, from the node at `start` to the one at `end`.
 *
 * @minItems 6
 * @maxItems 6
 */
export type Slot = [number, number, number, number, number, number];

/**
 * What a `.fxviz` file starts with: the manifest, and each chunk's key and length in order.
 */
export interface Header {
  manifest: Manifest;
  chunks: [string, number][];
  wording?: string | null;
}
export interface Manifest {
  format: number;
  graphs: GraphEntry[];
  changes: ChangeEntry[];
  warnings: string[];
  outline?: string | null;
  differences?: ChangeEntry[];
  findings?: FindingEntry[] | null;
  headlines?: string[];
  title?: string;
}
/**
 * A widget may leave a graph out until it is opened. Its chunks' keys are then empty.
 */
export interface GraphEntry {
  name: string;
  kind: string;
  path: string[];
  size: number;
  partitions: number;
  structure: string;
  details: string;
  overlays: OverlayEntry[];
  seconds?: number | null;
  summary?: string | null;
  ruling?: StageVerdict | null;
  made_by?: MadeBy | null;
  facts?: string | null;
  modules?: string | null;
  memory?: string | null;
  peak_bytes?: number | null;
}
export interface OverlayEntry {
  name: string;
  unit: string;
  combine: "count" | "max" | "mean" | "min" | "sum";
  chunk: string;
  alarm?: number | null;
}
/**
 * What a run found about one stage. It is saved, and the viewer shows it.
 */
export interface StageVerdict {
  state: "agrees" | "differs" | "failed" | "reference" | "skipped";
  text: string;
  node?: string | null;
  error?: number | null;
}
/**
 * The pass that made a stage. Its time is the stage's `seconds`, and its method the `path`.
 */
export interface MadeBy {
  name: string;
  phase?: string[];
  where?: string;
  idle_before?: IdlePass[];
  idle_after?: IdlePass[];
  error?: string;
}
/**
 * A pass that ran and changed nothing, and so has no stage of its own.
 */
export interface IdlePass {
  name: string;
  seconds: number;
  phase?: string[];
  where?: string;
}
export interface ChangeEntry {
  before: number;
  after: number;
  counts: {
    [k: string]: number;
  };
  chunk: string;
}
export interface FindingEntry {
  kind:
    | "conversion"
    | "failure"
    | "fallback"
    | "graph_break"
    | "memory"
    | "numbers"
    | "quantization"
    | "ranks"
    | "recompile"
    | "runtime"
    | "size"
    | "time"
    | "unchecked";
  severity: "error" | "info" | "warning";
  title: string;
  detail?: string;
  advice?: string;
  graph?: number | null;
  nodes?: string[];
  source?: Frame | null;
  author?: string;
  warning?: string;
  weight?: number;
}
/**
 * Rows of id, op, scope (-1 for none), outputs, uses, mark and nesting.
 */
export interface Structure {
  base: string | null;
  runs: [number, number][];
  cells: number[];
  ids: string[];
  ops: Op[];
  scopes: ScopeEntry[];
  outputs: Value[][];
  uses: [number, number | null, string][][];
  marks: Mark[];
  nestings: Nesting[];
  ranges: {
    /**
     * @minItems 2
     * @maxItems 2
     */
    [k: string]: [number | null, number | null];
  };
}
export interface Op {
  op: string;
  target: string;
  look: Look;
  role?: ("buffer" | "constant" | "input" | "mutation" | "output" | "parameter") | null;
  settings?: [string, string][];
}
/**
 * What a reader tells the viewer about drawing a node.
 */
export interface Look {
  form: "body" | "check" | "dequantize" | "input" | "op" | "output" | "pick" | "quantize" | "scratch" | "weight";
  label: string;
  caption?: string;
  family?: string;
  weights?: [string, Value][];
  view?: boolean;
  sums?: boolean;
}
/**
 * One output of a node.
 *
 * Attributes:
 *     kind: `"tensor"`, or what else it is, such as `"int"` or `"none"`.
 *     dtype: A tensor's type of element, such as `"float32"`.
 *     shape: Its sizes. Symbolic ones are strings, such as `"s77"` or `"2*s77"`.
 *     stride: Its strides, where the source gives them.
 *     device: Its device, where the source gives it.
 *     text: What stands for a value that is not a tensor.
 *     stored_bytes: What a packed tensor holds, with its scales. A weight from torchao's
 *         `quantize_` is one: its dtype and shape are those of the floats that it stands for.
 *     stored_dtype: The type of a packed tensor's largest part, or `"packed"` where the source
 *         does not give it.
 *
 * Example:
 *     ```python
 *     str(graph["linear"].outputs[0])  # "f32[8, 64]"
 *     ```
 */
export interface Value {
  kind: string;
  dtype?: string | null;
  shape?: (number | string)[] | null;
  stride?: (number | string)[] | null;
  device?: string | null;
  text?: string | null;
  stored_bytes?: number | null;
  stored_dtype?: string | null;
}
export interface Mark {
  status?: ("delegated" | "fallback" | "partial" | "unknown") | null;
  backend?: string | null;
  partition?: string | null;
  reason?: string | null;
  notes?: Note[];
  kernel?: Kernel | null;
}
/**
 * A finding about a node, shown on it and in the inspector. An `info` is no problem.
 */
export interface Note {
  title: string;
  text: string;
  severity?: "error" | "info" | "warning";
  user?: string | null;
}
/**
 * One call of a compiled kernel. The nodes that have it are drawn as one box.
 */
export interface Kernel {
  name: string;
  kind: string;
  lines?: string[];
}
export interface Nesting {
  bodies?: Body[];
  outer?: [number, number | null, string] | null;
  origin?: string[];
  part?: number;
}
/**
 * A subgraph. Its `size` rows, nested ones included, follow those of the body before it.
 */
export interface Body {
  name: string;
  kind: string;
  size: number;
  results: ([number, number | null, string] | null)[];
}
/**
 * Rows of args, stack, meta and blocks.
 */
export interface Details {
  base: string | null;
  runs: [number, number][];
  cells: number[];
  args: [string, unknown][][];
  frames: Frame[];
  stacks: number[][];
  metas: {
    [k: string]: string;
  }[];
  blocks: (Table | Code | Histogram | Series | Raster)[][];
  lines: {
    [k: string]: {
      [k: string]: string;
    };
  };
}
/**
 * A block of the inspector: rows of text under a title.
 */
export interface Table {
  type: "table";
  title: string;
  rows: string[][];
  header?: string[];
  queries?: string[];
  figures?: number[];
}
/**
 * A block of the inspector: text whose lines and spaces matter.
 */
export interface Code {
  type: "code";
  title: string;
  text: string;
}
/**
 * A block of the inspector: counts in even bins from `low` to `high`, which are finite.
 */
export interface Histogram {
  type: "histogram";
  title: string;
  low: number;
  high: number;
  counts: number[];
}
/**
 * A block of the inspector: a few lines, sampled evenly over `seconds`. None is a gap.
 */
export interface Series {
  type: "series";
  title: string;
  seconds: number;
  lines: (number | null)[][];
  caption?: string;
}
/**
 * A block of the inspector: events on a grid, with time across and neurons down.
 */
export interface Raster {
  type: "raster";
  title: string;
  seconds: number;
  columns: number;
  rows: number;
  cells: number[];
  caption?: string;
  neurons?: number[];
  first?: number | null;
}
/**
 * Nodes are given by their place in `walk()`.
 */
export interface Links {
  kept: [number, number, number, "debug_handle" | "from_node" | "hook" | "identity" | "provenance" | "structure"][];
  others: [
    "added" | "elsewhere" | "kept" | "modified" | "removed" | "replaced" | "wiring",
    number[],
    number[],
    "debug_handle" | "from_node" | "hook" | "identity" | "provenance" | "structure"
  ][];
}
/**
 * An overlay. Each node is given by its distance from the one before, in `walk()`.
 */
export interface Values {
  steps: number[];
  values: (number | number | string)[];
  shared?: number[][];
}
export interface Summary {
  tables: (Table | Code | Histogram | Series | Raster)[];
}
export interface Outline {
  sections: Section[];
}
/**
 * One attempt at a compile, or one method's passes. Its graphs have the same `path`.
 */
export interface Section {
  path: string[];
  title: string;
  where?: string;
  accounts?: CompileSummary[];
  abandoned?: boolean;
}
/**
 * One compile, with all its attempts.
 */
export interface CompileSummary {
  id: string;
  title: string;
  where?: string;
  events?: Event[];
  graphs?: string[];
  phases?: [string, number][];
  caches?: Lookup[];
  order?: number;
  digests?: Digest[];
}
export interface Event {
  kind: "abandoned" | "cache hit" | "failure" | "graph break" | "no graph" | "note" | "recompile" | "specialisation";
  text: string;
  where?: string;
  code?: string;
  graph?: string;
  guards?: Guard[];
  caller?: string;
}
/**
 * A condition of an earlier compile that a call did not meet. What is unknown is empty.
 */
export interface Guard {
  against: string;
  text: string;
  graph?: string;
  subject?: string;
  old?: string;
  new?: string;
  where?: string;
  code?: string;
}
/**
 * What one cache of compiled graphs answered.
 */
export interface Lookup {
  cache: string;
  outcome: "bypass" | "hit" | "miss";
  reason?: string;
}
/**
 * Hashes of what the ranks of a job should have in common in one graph.
 */
export interface Digest {
  collectives?: string;
  shapes?: string;
  groups?: string[];
}
/**
 * What `source=False` keeps of each sentence in a file. An empty form means all of it.
 */
export interface Wording {
  forms: {
    [k: string]: string;
  };
}
/**
 * A reader fills this in `Graph.extras`, and it is saved with the graph.
 */
export interface SourceFacts {
  weights?: {
    /**
     * @minItems 2
     * @maxItems 2
     */
    [k: string]: ["buffer" | "constant" | "input" | "mutation" | "output" | "parameter", Value];
  };
  ties?: {
    [k: string]: string;
  };
  classes?: {
    [k: string]: string;
  };
  sizes?: {
    [k: string]: number;
  };
  plan?: Placement[];
  file_size?: FileSize | null;
}
/**
 * The parts of a program's files. Its first method keeps this, in its `SourceFacts`.
 */
export interface FileSize {
  parts: Part[];
  arena_bytes?: number;
  buffers?: Part[];
  constants?: {
    [k: string]: string;
  };
  note?: string;
  is_error?: boolean;
}
/**
 * Some bytes of a file.
 *
 * Attributes:
 *     kind: `"weight"`, `"delegate"`, `"instructions"`, `"debug"`, `"padding"` or `"other"`. A
 *         delegate's part leaves out the weights that were found in it.
 *     name: A weight's name, or else its dtype and shape. For another kind, what it is.
 *     module: The module that it belongs to, or None where the file does not say.
 *     bytes: Its size.
 *     file: The name of the file that holds it.
 *     backend: The backend that it is stored for, or None.
 */
export interface Part {
  kind: "debug" | "delegate" | "instructions" | "other" | "padding" | "weight";
  name: string;
  module: string | null;
  bytes: number;
  file?: string;
  backend?: string | null;
  value?: Value | null;
  node?: string | null;
  use?: string;
  copy_of?: number | null;
  folded?: string;
  repeats?: boolean;
}
export interface ModuleTable {
  rows: ModuleRow[];
  notes: string[];
}
export interface MemoryUse {
  peak_bytes: number | null;
  planned_bytes: number | null;
  steps: number[];
  live: number[];
  alive: [number, number][];
  plan: Slot[];
  notes: string[];
}
