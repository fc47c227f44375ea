/** The state of one viewer, and everything that the user can do to it. */

import { batch, computed, effect, signal } from "@preact/signals";
import { themeFor } from "../draw/theme";
import { copyFolds, type Folds, foldsAt } from "../scene/folds";
import type { Archive } from "../schema/archive";
import { Document } from "../schema/document";
import type { Graph } from "../schema/graph";
import type { Frame } from "../schema/wire";
import { type Finding, findingsOf } from "./findings";
import { matchesIn, searchAgain } from "./highlights";
import type { Intent, Pane } from "./pane";
import { partnersOf } from "./partners";
import { outlineOf, stagesBeside } from "./passes";
import { Screen } from "./screen";
import { type Found, holdsFor, search } from "./search";
import { foundViews, nodesOf, opsFor } from "./showing";
import type { Staged } from "./staging";
import { type Cone, insteadOf, lookFor, type Saved, type Tab, tabFor, toFragment, type View } from "./view";

/** Browsers limit how often a page may rewrite its URL, and a drag moves the camera at every frame. */
const REPORT_MS = 250;
/** These sections show the selection, so the Summary tab stays while one of them is open. */
const LINKED = ["Modules", "Memory"];
const PATIENCE_MS = 5000;
const NOT_HERE =
  "It is not saved in this notebook, and the kernel has not sent it. It will appear if the kernel is only busy. Otherwise run the cell again.";

export class Store {
  readonly document: Document;
  readonly screen: Screen;
  readonly main: Pane;
  readonly side: Pane;
  readonly view;
  readonly manifest;
  readonly theme = signal(themeFor(false));
  readonly error = signal<string | undefined>(undefined);
  /** Why the view is not the one that a link asked for. */
  readonly notice = signal<string | undefined>(undefined);
  readonly tab = signal<Tab>("Summary");
  readonly query = signal("");
  private readonly found = signal<Found>({ nodes: [] });
  readonly cone = signal<Cone | undefined>(undefined);
  /** The key of the group that the keyboard is on. With none, it is on the selection. */
  readonly cursor = signal<string | undefined>(undefined);
  /** The inspector's width in pixels, once the user has set it. */
  readonly inspector = signal<number | undefined>(undefined);
  /** The titles of the Summary tab's open tables. A pattern's table is the whole answer of its page. */
  readonly openSections = new Set(["Pattern"]);
  readonly help = signal(false);
  /** What a screen reader is told. */
  readonly announcement = signal("");
  /** Called when the user, not the host, has changed the view. */
  onChange: () => void = () => {};
  /** Called for a graph that the archive lacks. */
  onMissing: (stage: number) => void = () => {};
  /** Goes to a source line, in a host that has files and cells. */
  openSource?: (frame: Frame) => void;
  /** What the host adds to the menu. */
  hostActions?: () => [label: string, run: () => void][];
  /** Whether the user has done anything. Until then the host hears of no change. */
  touched = false;
  private waiting?: { intent: Intent; timer: number };
  /** The saved view that is on its way to the screen. */
  private restoring?: Saved;
  /** The finding whose graph the kernel has yet to send. */
  private awaited?: Finding;
  private reported?: string;
  private reporting?: number;
  private readonly stopWatching: () => void;

  /** What was found, unless the stage has changed since. Removed nodes are of the baseline's graph. */
  readonly current = computed<Found>(() =>
    holdsFor(this.found.value, this.main.shown.value) ? this.found.value : { nodes: [] },
  );

  readonly matches = computed(() => matchesIn(this.main.shown.value, this.current.value, true));
  readonly leftMatches = computed(() => matchesIn(this.side.shown.value, this.current.value, false));

  /** What the inspector describes: the main pane, unless only the left one has the selection, or a finding on it. */
  readonly inspected = computed(() => {
    const [shown, left] = [this.main.shown.value, this.side.shown.value];
    const [picked = ""] = this.view.value.left ?? [];
    const isAbout = ({ graph, nodes }: Finding) => graph === left?.stage && nodes?.includes(picked);
    const leftLeads =
      left?.nodes.length && (!shown?.nodes.length || findingsOf(this.manifest.value).some(isAbout));
    return leftLeads || left?.edge ? left : shown;
  });

  /** The first stage of the compile on show, or 0. Its outline lasts while the user steps through it. */
  private readonly first = computed(() => stagesBeside(this.manifest.value, this.view.value.stage)[0]);
  readonly passes = computed(() =>
    outlineOf(this.manifest.value, stagesBeside(this.manifest.value, this.first.value)),
  );

  constructor(archive: Archive, saved: Saved) {
    this.document = new Document(archive);
    this.manifest = signal(archive.manifest);
    this.screen = new Screen(this.document);
    this.main = this.screen.main;
    this.side = this.screen.side;
    this.view = signal(saved.view);
    // Release 0.1 saved no findings, and this table was its answer.
    if (!archive.manifest.findings) this.openSections.add("Fallbacks to fix first");
    this.restore(saved);
    const { main, side, query, found, cone, cursor, tab, inspector } = this;
    this.stopWatching = effect(() => {
      for (const part of [main.busy, main.camera, side.camera, query, found, cone, cursor, tab, inspector])
        part.value;
      this.reportSoon(0);
    });
  }

  get fragment(): string {
    const { screen } = this;
    const view = this.view.peek();
    const shown = screen.busy.peek() ? undefined : this.main.shown.peek();
    const { origin } = this.current.peek();
    // A camera that was never moved fits the reader's screen, unless a selection would draw it away.
    const placed = shown && screen.panes.some((pane) => pane.moved || pane.shown.peek()?.nodes.length);
    const saved = {
      view,
      folds: shown?.folds ?? screen.folds,
      windows: placed ? screen.panes.map((pane) => ({ ...pane.camera.peek(), ...pane.size.peek() })) : [],
      query: this.query.peek(),
      searched: origin && origin !== shown?.graph ? this.stageOf(origin) : undefined,
      cone: this.cone.peek(),
      cursor: this.cursor.peek(),
      tab: this.tab.peek(),
      inspector: this.inspector.peek(),
    };
    return toFragment(this.restoring ?? saved, this.manifest.peek());
  }

  stageOf(graph: Graph): number {
    return this.manifest.peek().graphs.findIndex(({ name }) => name === graph.entry.name);
  }

  /** Tells the host at once, if the user has changed the view since it was last told. */
  report(): boolean {
    const fragment = this.touched ? this.fragment : this.reported;
    if (fragment === this.reported) return false;
    this.reported = fragment;
    this.onChange();
    return true;
  }

  private reportSoon(delay: number): void {
    if (!this.touched) return;
    this.reporting ??= setTimeout(() => {
      this.reporting = undefined;
      if (this.report()) this.reportSoon(REPORT_MS);
    }, delay);
  }

  async restore(saved: Saved): Promise<void> {
    const { view, windows, fallback } = saved;
    const { document, screen } = this;
    screen.close();
    screen.folds = saved.folds;
    this.restoring = saved;
    this.touched = false;
    this.reported = undefined;
    batch(() => {
      screen.busy.value = true;
      this.view.value = view;
      this.notice.value = saved.notice;
      this.query.value = saved.query ?? "";
      this.cone.value = saved.cone;
      this.tab.value = saved.tab ?? tabFor(view);
      this.inspector.value = saved.inspector;
    });
    const { stage, split = stage, selected, left = [], focus } = view;
    const named = [...selected, ...(typeof focus?.ids === "object" ? focus.ids : [])];
    for (const [at, ids] of [[stage, named] as const, [split, left] as const]) {
      if (!fallback || !ids.length || !document.holds(at)) continue;
      // A damaged graph is reported when it is drawn.
      const graph = await document.graph(at).catch(() => undefined);
      if (this.restoring !== saved) return;
      const lost = graph && ids.find((id) => graph.find(id) === undefined);
      if (graph && lost !== undefined)
        return this.restore(insteadOf(`The stage “${graph.entry.name}” has no node “${lost}”`, fallback));
    }
    const intent = { fit: true, reveal: !windows, centre: view.leads, windows };
    const applied = this.apply(this.view.peek(), intent, saved);
    this.cursor.value = saved.cursor;
    await applied;
  }

  /** Takes in overlays that were added since. */
  replaceArchive(archive: Archive): void {
    const known = new Set(
      this.manifest.peek().graphs[this.view.peek().stage].overlays.map(({ chunk, name }) => chunk + name),
    );
    const fresh = archive.manifest.graphs[this.view.peek().stage].overlays.filter(
      ({ chunk, name }) => !known.has(chunk + name),
    );
    // A run's times are new each time, and are no reason to leave the colouring on show.
    const added = fresh.findLast(({ name }) => name !== "eager_ms");
    this.document.archive = archive;
    this.manifest.value = archive.manifest;
    this.apply(added && !this.waiting ? { color: added.name } : {});
    const { awaited } = this;
    if (awaited?.graph !== this.view.peek().stage || !this.document.holds(awaited.graph)) return;
    const isSame = ({ title, graph }: Finding) => title === awaited.title && graph === awaited.graph;
    this.showFinding(findingsOf(archive.manifest).find(isSame) ?? awaited);
  }

  /** Changes the view without telling the host. `saved` is given when all of a view is put back. */
  async apply(patch: Partial<View>, intent: Intent = {}, saved?: Saved): Promise<void> {
    const { screen, document } = this;
    const view = { ...this.view.peek(), ...patch };
    if (patch.selected || "split" in patch) {
      view.left = patch.left;
      view.edge = patch.edge;
      view.leftEdge = patch.leftEdge;
      view.leads = patch.leads;
      screen.lead = view.left || view.leftEdge ? this.side : this.main;
      this.cursor.value = undefined;
    }
    if (patch.selected) this.restoring = saved;
    const last = this.main.shown.peek();
    clearTimeout(this.waiting?.timer);
    const wanted = { ...this.waiting?.intent, ...intent };
    if (!this.restoring) wanted.windows = undefined;
    this.waiting = undefined;
    const missing = [view.stage, view.split ?? view.stage].find((stage) => !this.document.holds(stage));
    if (missing !== undefined) return this.waitFor(view, missing, wanted);
    batch(() => {
      this.view.value = view;
      this.error.value = undefined;
    });
    try {
      let query = "";
      const find = async (staged: Staged) => {
        query = this.query.peek();
        if (this.restoring) return searchAgain(document, { ...this.restoring, query }, staged);
        const found = this.found.peek();
        const stale =
          staged.scene !== last?.scene || staged.colouring !== last?.colouring || found.query !== query;
        return stale ? search(query, document, staged, found) : found;
      };
      await screen.refresh(view, wanted, find, (found) => {
        this.restoring = undefined;
        if (query !== this.query.peek()) this.find(this.query.peek());
        else this.found.value = found;
      });
    } catch (error) {
      this.error.value = error instanceof Error ? error.message : String(error);
    }
  }

  /** The graph comes with a newer archive, which applies the view again. */
  private waitFor(view: View, stage: number, intent: Intent): void {
    batch(() => {
      this.view.value = view;
      this.error.value = undefined;
      this.screen.close();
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
    const { split } = this.view.peek();
    // A left pane that shows the baseline goes on doing so.
    const along =
      patch.baseline !== undefined && split !== undefined && split === this.main.shown.peek()?.baseline;
    this.restoring = this.notice.value = undefined;
    const applied = this.apply(along ? { split: patch.baseline, ...patch } : patch, intent);
    this.touched = true;
    this.report();
    await applied;
    this.report();
  }

  /** Goes to a finding's stage, opens the groups round its first node, and puts that in the middle. */
  async showFinding(finding: Finding): Promise<void> {
    const { graph: stage, nodes = [] } = finding;
    const { document } = this;
    const view = this.view.peek();
    this.awaited = undefined;
    if (stage == null) return;
    const isHere = stage === view.stage || stage === view.split;
    // The other pane belongs to the compile or the method that is being left.
    if (!isHere && !this.areRelated(stage, view.split ?? stage)) this.apply({ split: undefined });
    if (!document.holds(stage)) this.awaited = finding;
    const found = this.awaited ? [] : nodesOf(await document.graph(stage), nodes).slice(0, 1);
    if (!found.length) return isHere ? undefined : this.step(stage);
    const look = lookFor(finding, this.manifest.peek());
    const anew = !this.areRelated(stage, view.stage) || (look.group ?? view.group) !== view.group;
    if (anew) this.screen.folds = undefined;
    this.view.value = { ...this.view.peek(), ...look };
    this.tab.value = "Node";
    await this.select(found, stage, false, { centre: true });
  }

  private areRelated(a: number, b: number): boolean {
    const first = (stage: number) => this.document.ancestors(stage).at(-1) ?? stage;
    return first(a) === first(b);
  }

  /** Selects nodes of any stage, and goes to that stage unless a pane shows it already. */
  async select(
    nodes: number[],
    stage = this.view.peek().stage,
    keepTab = false,
    intent: Intent = {},
  ): Promise<void> {
    const view = this.view.peek();
    const onLeft = stage === view.split && stage !== view.stage;
    const shown = (onLeft ? this.side : this.main).shown.peek();
    const here = stage === shown?.stage;
    const graph = here ? shown.graph : await this.document.graph(stage);
    const ids = nodes.map((node) => graph.id(node));
    const selected = onLeft ? await this.carry(ids, stage, view.stage) : ids;
    const isLinked = LINKED.some((title) => this.openSections.has(title));
    if (!keepTab && !isLinked && this.tab.peek() === "Summary" && ids.length) this.tab.value = "Node";
    if (!ids.length) this.cone.value = undefined;
    let { focus } = view;
    const outside = !!focus && here && opsFor(shown, nodes).length < nodes.length;
    if (focus?.ids === "changes") focus = outside ? undefined : focus;
    else if (focus && (outside || !here)) focus = selected.length ? { ...focus, ids: selected } : undefined;
    await this.change(
      { stage: onLeft ? view.stage : stage, selected, left: onLeft && ids.length ? ids : undefined, focus },
      { reveal: true, fit: outside, ...intent },
    );
  }

  /** The ids of some nodes' counterparts in another stage. */
  private async carry(ids: string[], from: number, to: number): Promise<string[]> {
    const { document } = this;
    if (!ids.length || !document.holds(from) || !document.holds(to)) return [];
    const [source, target] = await Promise.all([document.graph(from), document.graph(to)]);
    const nodes = nodesOf(source, ids);
    const followed = await document.follow(nodes, from, to);
    return (followed.length ? followed : await partnersOf(document, nodes, from, to)).map((node) =>
      target.id(node),
    );
  }

  /** Goes to another stage, and takes the selection along. */
  async step(stage: number): Promise<void> {
    const view = this.view.peek();
    const { screen } = this;
    const carry = (ids: string[]) => this.carry(ids, view.stage, stage);
    const related = this.areRelated(stage, view.stage);
    if (!related) screen.folds = undefined;
    else if (this.main.moved || view.selected.length) screen.folds ??= this.main.shown.peek()?.folds;
    this.main.busy.value = true;
    try {
      const focus =
        view.focus && view.focus.ids !== "changes"
          ? { ...view.focus, ids: await carry(view.focus.ids) }
          : view.focus;
      await this.change(
        { stage, focus: focus?.ids.length ? focus : undefined, selected: await carry(view.selected) },
        { reveal: true, fit: !related },
      );
    } catch (error) {
      this.error.value = (error as Error).message;
    }
  }

  /** Changes what is open. */
  fold(edit: (folds: Folds) => void, intent: Intent): Promise<void> {
    const { screen } = this;
    screen.folds = copyFolds(screen.folds ?? this.main.shown.peek()?.folds ?? foldsAt(0));
    edit(screen.folds);
    return this.change({}, intent);
  }

  /** Starts afresh: with every group open to `depth`, or as the viewer thinks best. */
  refold(depth: number | undefined, patch: Partial<View> = {}): Promise<void> {
    this.cursor.value = undefined;
    this.screen.folds = depth === undefined ? undefined : foldsAt(depth);
    return this.change(patch, { fit: true, reveal: depth !== 0 });
  }

  /** Unless `afresh`, a list of removed nodes lasts while the user visits them in their own stage. */
  async find(query: string, afresh = false): Promise<Found> {
    this.query.value = query;
    const shown = this.main.shown.peek();
    const found =
      shown && (await search(query, this.document, shown, afresh ? undefined : this.found.peek()));
    if (found && query === this.query.peek() && shown.scene === this.main.shown.peek()?.scene) {
      this.found.value = found;
      if (String(foundViews(shown, found)) !== String(this.main.shown.peek()?.unfolded)) await this.apply({});
    }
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
    const view = this.view.peek();
    const onLeft = stage !== undefined && stage !== view.stage && stage === view.split;
    const shown = (onLeft ? this.side : this.main).shown.peek();
    const last = shown?.graph.find((onLeft ? view.left : view.selected)?.at(-1) ?? "");
    const at =
      restart || last === undefined || (stage ?? shown?.stage) !== shown?.stage ? -1 : nodes.indexOf(last);
    const next = at < 0 && direction < 0 ? nodes.length - 1 : (at + direction + nodes.length) % nodes.length;
    if (nodes.length) await this.select([nodes[next]], stage, keepTab);
  }

  /** By scene, the change that was last stepped to. A click on the background does not lose it. */
  private readonly lastChanges = new WeakMap<object, number>();

  nextChange(direction: number): Promise<void> {
    const shown = this.main.shown.peek();
    const hosts = [...new Set(shown?.scene.changes?.shown.map(({ host }) => host))];
    const op = [...(shown?.selected.ops ?? [])].at(-1);
    const here = shown?.flow.nodes[op ?? -1] ?? this.lastChanges.get(shown?.scene ?? this);
    if (!shown || !hosts.length) return Promise.resolve();
    // It goes on from the selection, which need not be a change, and wraps round at either end.
    if (direction < 0) hosts.reverse();
    const beyond = (host: number) => here !== undefined && shown.flow.byPlace(host, here) * direction > 0;
    const next = hosts.find(beyond) ?? hosts[0];
    this.lastChanges.set(shown.scene, next);
    return this.select([next]);
  }

  close(): void {
    clearTimeout(this.waiting?.timer);
    clearTimeout(this.reporting);
    this.stopWatching();
    this.screen.close();
  }
}
