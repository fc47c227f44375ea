/** The state of one viewer, and everything that the user can do to it. */

import { batch, computed, signal } from "@preact/signals";
import { OpSet } from "../draw/sight";
import { themeFor } from "../draw/theme";
import { copyFolds, type Folds, foldsAt } from "../scene/folds";
import type { Archive } from "../schema/archive";
import { Document } from "../schema/document";
import { type Intent, Pane } from "./pane";
import { type Found, holdsFor, marked, search } from "./search";
import { type Saved, toFragment, type View } from "./view";

export type Tab = "Node" | "Summary" | "Code" | "Source";

const PATIENCE_MS = 5000;
const NOT_HERE =
  "It is not saved in this notebook, and the kernel has not sent it. It will appear if the kernel is only busy. Otherwise run the cell again.";

export class Store {
  readonly document: Document;
  readonly main: Pane;
  readonly side: Pane;
  readonly view;
  readonly manifest;
  readonly theme = signal(themeFor(false));
  readonly error = signal<string | undefined>(undefined);
  readonly tab = signal<Tab>("Summary");
  readonly query = signal("");
  private readonly found = signal<Found>({ nodes: [] });
  readonly cone = signal<"ancestors" | "descendants" | undefined>(undefined);
  readonly help = signal(false);
  /** What a screen reader is told. */
  readonly announcement = signal("");
  /** Called when the user, not the host, has changed the view. */
  onChange: () => void = () => {};
  /** Called for a graph that the archive lacks. */
  onMissing: (stage: number) => void = () => {};
  private waiting?: { intent: Intent; timer: number };

  /** What was found, unless the stage has changed since. Removed nodes are of the baseline's graph. */
  readonly current = computed<Found>(() =>
    holdsFor(this.found.value, this.main.shown.value) ? this.found.value : { nodes: [] },
  );

  readonly matches = computed(() => {
    const shown = this.main.shown.value;
    const flow = shown?.scene.flow;
    const nodes = shown ? marked(this.current.value, shown) : [];
    return flow && nodes.length
      ? new OpSet(new Set(nodes.map((node) => flow.opOf[flow.hiding.host(node)])))
      : undefined;
  });

  constructor(archive: Archive, { view, folds }: Saved) {
    this.document = new Document(archive);
    this.manifest = signal(archive.manifest);
    this.main = new Pane(this.document);
    this.side = new Pane(this.document);
    this.view = signal(view);
    this.restore({ view, folds });
  }

  get panes(): Pane[] {
    return this.view.peek().split === undefined ? [this.main] : [this.main, this.side];
  }

  get fragment(): string {
    return toFragment({ view: this.view.peek(), folds: this.main.folds }, this.manifest.peek());
  }

  restore({ view, folds }: Saved): void {
    this.main.folds = this.side.folds = folds;
    if (view.selected.length) this.tab.value = "Node";
    this.apply(view, { fit: true, reveal: true });
  }

  /** Takes in overlays that were added since. */
  replaceArchive(archive: Archive): void {
    const known = new Set(
      this.manifest.peek().graphs[this.view.peek().stage].overlays.map(({ chunk, name }) => chunk + name),
    );
    const added = archive.manifest.graphs[this.view.peek().stage].overlays.findLast(
      ({ chunk, name }) => !known.has(chunk + name),
    );
    this.document.archive = archive;
    this.manifest.value = archive.manifest;
    this.apply(added && !this.waiting ? { color: added.name } : {});
  }

  async apply(patch: Partial<View>, intent: Intent = {}): Promise<void> {
    const view = { ...this.view.peek(), ...patch };
    const last = this.main.shown.peek();
    clearTimeout(this.waiting?.timer);
    const wanted = { ...this.waiting?.intent, ...intent };
    this.waiting = undefined;
    const missing = [view.stage, view.split ?? view.stage].find((stage) => !this.document.holds(stage));
    if (missing !== undefined) return this.waitFor(view, missing, wanted);
    const refreshes = batch(() => {
      this.view.value = view;
      this.error.value = undefined;
      return this.panes.map((pane) =>
        pane.refresh(pane === this.main ? view.stage : (view.split as number), view, wanted),
      );
    });
    try {
      await Promise.all(refreshes);
      const shown = this.main.shown.peek();
      if (shown?.scene !== last?.scene || shown?.colouring !== last?.colouring)
        await this.find(this.query.peek());
    } catch (error) {
      this.error.value = error instanceof Error ? error.message : String(error);
    }
  }

  /** The graph comes with a newer archive, which applies the view again. */
  private waitFor(view: View, stage: number, intent: Intent): void {
    batch(() => {
      this.view.value = view;
      this.error.value = undefined;
      this.main.close();
      this.main.busy.value = true;
    });
    const timer = setTimeout(() => {
      this.error.value = NOT_HERE;
    }, PATIENCE_MS);
    this.waiting = { intent, timer };
    queueMicrotask(() => this.onMissing(stage));
  }

  /** `apply`, for what the user did. */
  async change(patch: Partial<View>, intent: Intent = {}): Promise<void> {
    const applied = this.apply(patch, intent);
    const { folds } = this.main;
    this.onChange();
    await applied;
    if (this.main.folds !== folds) this.onChange();
  }

  /** Selects nodes of any stage, and goes to that stage unless it is on show already. */
  async select(nodes: number[], stage = this.view.peek().stage, keepTab = false): Promise<void> {
    const view = this.view.peek();
    const target = stage === view.split ? view.stage : stage;
    const shown = this.main.shown.peek();
    const here = stage === shown?.stage;
    const graph = here ? shown.graph : await this.document.graph(target);
    const ids = (here ? nodes : await this.document.follow(nodes, stage, target)).map((node) =>
      graph.id(node),
    );
    if (!keepTab && this.tab.peek() === "Summary" && ids.length) this.tab.value = "Node";
    if (!ids.length) this.cone.value = undefined;
    const outside =
      view.focus && here && nodes.some((node) => shown.scene.flow.opOf[shown.flow.hiding.host(node)] < 0);
    const focus =
      outside && view.focus?.ids !== "changes"
        ? { ids, steps: view.focus?.steps ?? 1 }
        : outside
          ? undefined
          : view.focus;
    await this.change({ stage: target, selected: ids, focus }, { reveal: true, fit: !!outside });
  }

  /** Goes to another stage, and takes the selection along. */
  async step(stage: number): Promise<void> {
    const view = this.view.peek();
    const { document } = this;
    const carry = async (ids: string[]) => {
      if (!ids.length || !document.holds(stage) || !document.holds(view.stage)) return [];
      const [from, to] = await Promise.all([document.graph(view.stage), document.graph(stage)]);
      const nodes = await document.follow(
        ids.flatMap((id) => from.find(id) ?? []),
        view.stage,
        stage,
      );
      return nodes.map((node) => to.id(node));
    };
    const related =
      [stage, ...document.ancestors(stage)].at(-1) === [view.stage, ...document.ancestors(view.stage)].at(-1);
    if (!related) this.main.folds = undefined;
    else if (this.main.moved || view.selected.length) this.main.folds ??= this.main.shown.peek()?.folds;
    this.main.busy.value = true;
    try {
      const focus =
        view.focus && view.focus.ids !== "changes"
          ? { ...view.focus, ids: await carry(view.focus.ids) }
          : view.focus;
      await this.change(
        { stage, focus, selected: await carry(view.selected) },
        { reveal: true, fit: !related },
      );
    } catch (error) {
      this.error.value = (error as Error).message;
    }
  }

  /** Changes what is open. The two sides of a split view open alike. */
  fold(edit: (folds: Folds) => void, intent: Intent): Promise<void> {
    for (const pane of this.panes) {
      pane.folds = copyFolds(pane.folds ?? pane.shown.peek()?.folds ?? foldsAt(0));
      edit(pane.folds);
    }
    return this.change({}, intent);
  }

  /** Starts afresh: with every group open to `depth`, or as the viewer thinks best. */
  refold(depth: number | undefined, patch: Partial<View> = {}): Promise<void> {
    this.main.folds = this.side.folds = depth === undefined ? undefined : foldsAt(depth);
    return this.change(patch, { fit: true, reveal: depth !== 0 });
  }

  /** Unless `afresh`, a list of removed nodes lasts while the user visits them in their own stage. */
  async find(query: string, afresh = false): Promise<Found> {
    this.query.value = query;
    const shown = this.main.shown.peek();
    const found =
      shown && (await search(query, this.document, shown, afresh ? undefined : this.found.peek()));
    if (found && query === this.query.peek() && shown.scene === this.main.shown.peek()?.scene)
      this.found.value = found;
    return this.found.peek();
  }

  /** Runs a search and goes to its first match, as the links of the legend and the summary do. */
  async goTo(query: string): Promise<void> {
    const again = query === this.query.peek();
    const { nodes, stage } = await this.find(query, true);
    await this.cycle(nodes, 1, true, !again, stage);
  }

  /** Selects the node of a list that comes after, or before, the selected one. The list may be of another `stage`. */
  async cycle(
    nodes: number[],
    direction: number,
    keepTab = false,
    restart = false,
    stage?: number,
  ): Promise<void> {
    const shown = this.main.shown.peek();
    const last = shown?.graph.find(this.view.peek().selected.at(-1) ?? "");
    const at =
      restart || last === undefined || (stage ?? shown?.stage) !== shown?.stage ? -1 : nodes.indexOf(last);
    const next = at < 0 && direction < 0 ? nodes.length - 1 : (at + direction + nodes.length) % nodes.length;
    if (nodes.length) await this.select([nodes[next]], stage, keepTab);
  }

  nextChange(direction: number): Promise<void> {
    const hosts = this.main.shown.peek()?.scene.changes?.shown.map(({ host }) => host) ?? [];
    return this.cycle([...new Set(hosts)], direction);
  }

  close(): void {
    clearTimeout(this.waiting?.timer);
    this.main.close();
    this.side.close();
  }
}
