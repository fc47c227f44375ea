// Generated from fxviz/views/messages.py by `make schema`. Do not edit.

/**
 * @minItems 1
 * @maxItems 1
 */
export type Wire = [Protocol];

/**
 * The messages in each direction, and the other records that the page reads.
 */
export interface Protocol {
  request: SendArchive | SendGraph | SendEverything;
  reply: Everything | Closed;
  traits: Traits;
  cell: CellOutput;
  widget: WidgetOutput;
}
/**
 * The page asks for `_archive`, since it cannot read the cell's output.
 */
export interface SendArchive {
  type: "archive";
}
/**
 * The page asks for an `_update` with a graph that was left out, by its index.
 */
export interface SendGraph {
  type: "graph";
  graph: number;
}
/**
 * The page asks for every graph, to save them. The answer is `Everything`.
 */
export interface SendEverything {
  type: "everything";
}
/**
 * The kernel sends an archive of every graph, as the message's one buffer.
 */
export interface Everything {
  type: "everything";
}
/**
 * The kernel says that the user closed the viewer.
 */
export interface Closed {
  type: "closed";
}
/**
 * The widget's state. The page sets `graph`, `selected` and `_fragment`, and reads the rest.
 */
export interface Traits {
  graph: string;
  selected: string[];
  _fragment: string;
  _id: string;
  _archive: DataView;
  _update: DataView;
  _options: import("../state/view").Options;
  _note: string;
  _log: string;
  _output_id: string;
}
/**
 * What a notebook stores for a viewer. Stored notebooks must open, so only add to it.
 */
export interface CellOutput {
  id: string;
  options: import("../state/view").Options;
  archive: string;
  note?: string;
  log?: string;
}
/**
 * What a notebook stores for the Output widget under a viewer, or for a widget round one.
 */
export interface WidgetOutput {
  id: string;
  output: string;
  stored?: import("@jupyterlab/nbformat").IOutput[];
}
