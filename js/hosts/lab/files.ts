/** Tabs that draw a file, or two files compared, with no kernel. `fxviz/server.py` reads them. */

import type { ILayoutRestorer } from "@jupyterlab/application";
import type { DocumentRegistry, IDocumentWidget } from "@jupyterlab/docregistry";
import type { ServerConnection } from "@jupyterlab/services";
import type { Widget } from "@lumino/widgets";
import { readArchive } from "../../schema/archive";
import { baseName } from "../../schema/format";
import { leadOf } from "../../state/findings";
import { Store } from "../../state/store";
import { fromFragment, fromOptions } from "../../state/view";
import { fail, mount } from "../mount";
import { enlist } from "./commands";
import { ask, type FileBrowsers, type Lab } from "./packages";
import { openSource } from "./source";

type Context = DocumentRegistry.Context;
/** The file to draw, and perhaps one to compare it with. */
type Files = { path: string; before?: string };

const FACTORY = "fxviz";
const COMPARE = "fxviz:compare-files";
// The files that a double-click opens. Open With takes any other, such as a plug-in's.
const SUFFIXES = [".pt2", ".pte", ".bpte", ".ptd", ".ptn", ".nir", ".etrecord", ".fxviz"];
const SUFFIX_PATTERN = "etrecord.*\\.bin$";
const NO_SAVE_AS = "This tab only shows the file. To copy it, choose Duplicate in the file browser.";
const POLL_MS = 2000;
const GONE = "gone";

class FileViewer {
  readonly widget: Widget;
  private endings: (() => void)[] = [];
  private store?: Store;
  private stamps: string[] = [];

  /** `files` is asked each time, since a file may be renamed. */
  constructor(
    private readonly lab: Lab,
    private readonly files: () => Files,
  ) {
    this.widget = new lab.widgets.Widget();
    const timer = setInterval(() => this.widget.isVisible && this.follow(), POLL_MS);
    this.widget.disposed.connect(() => {
      clearInterval(timer);
      this.replace(() => {});
    });
    this.follow();
  }

  /** Reads the files again if one has changed, and keeps the view. */
  private async follow(): Promise<void> {
    const { lab, widget } = this;
    const { contents } = lab.app.serviceManager;
    const files = Object.entries(this.files());
    const stamps = await Promise.all(
      files.map(([, path], i) =>
        contents.get(path, { content: false }).then(
          (info) => `${info.last_modified} ${info.size}`,
          // A server that cannot be reached says nothing about the file.
          (error: Partial<ServerConnection.ResponseError>) =>
            error.response?.status === 404 ? GONE : (this.stamps[i] ?? "unknown"),
        ),
      ),
    );
    if (String(stamps) === String(this.stamps) || widget.isDisposed) return;
    this.stamps = stamps;
    if (stamps.includes(GONE)) {
      const [, path] = files[stamps.indexOf(GONE)];
      const text = `${path} was deleted or moved. It will be drawn again if it comes back.`;
      return this.replace((host) => fail(host, text, ""));
    }
    if (!this.store) this.replace((host) => host.append("Reading the file…"));
    try {
      const query = Object.fromEntries(files.map(([key, path]) => [key, contents.localPath(path)]));
      const archive = readArchive(new DataView(await (await ask(lab, "document", query)).arrayBuffer()));
      if (stamps !== this.stamps || widget.isDisposed) return;
      const { manifest } = archive;
      const atStart = !query.before && manifest.outline && leadOf(manifest)?.graph == null;
      const first = fromOptions(atStart ? { stage: manifest.graphs[0].name } : {}, manifest);
      const store = new Store(archive, fromFragment(this.store?.fragment ?? "", manifest, first));
      store.openSource = (frame) => openSource(lab, frame, this.files().path);
      this.replace((host) => {
        this.endings = [mount(host, store, true, lab.bundle), enlist(lab, host, store)];
      });
      this.store = store;
    } catch (error) {
      if (stamps === this.stamps) this.replace((host) => fail(host, (error as Error).message, ""));
    }
  }

  private replace(fill: (host: HTMLElement) => void): void {
    for (const end of this.endings.splice(0)) end();
    const host = document.createElement("div");
    host.dataset.fxvizState = "loading";
    host.style.height = "100%";
    this.widget.node.replaceChildren(host);
    fill(host);
  }
}

export function addFileTabs(lab: Lab, restorer: ILayoutRestorer | null): void {
  const { app, apputils, docregistry } = lab;

  /** With no format, JupyterLab fetches none of the file, which may hold gigabytes of weights. */
  class NoContent extends docregistry.Base64ModelFactory {
    get name() {
      return FACTORY;
    }
    get fileFormat() {
      return null;
    }
  }

  /**
   * JupyterLab offers to write even a read-only tab. This one holds none of its file, so a save would
   * destroy the target, and a checkpoint would copy all the weights.
   */
  const withoutWrites = (context: Context): Context =>
    Object.assign(context, {
      save: async () => {},
      saveAs: async () => {
        apputils.Notification.info(NO_SAVE_AS, { autoClose: 8000 });
        return false;
      },
      createCheckpoint: async () => ({ id: "", last_modified: "" }),
      listCheckpoints: async () => [],
      restoreCheckpoint: async () => {},
    } satisfies Partial<Context>);

  class Factory extends docregistry.ABCWidgetFactory<IDocumentWidget> {
    createNewWidget(context: Context) {
      const content = new FileViewer(lab, () => ({ path: context.path })).widget;
      return new docregistry.DocumentWidget({ context: withoutWrites(context), content });
    }
  }
  const graph = { displayName: "Graph", fileFormat: "base64" } as const;
  const named = { ...graph, name: "fxviz-named-graph", extensions: [], pattern: SUFFIX_PATTERN };
  const suffixed = { ...graph, name: "fxviz-graph", extensions: SUFFIXES };
  const types = [named.name, suffixed.name];
  const factory = new Factory({
    name: FACTORY,
    modelName: FACTORY,
    fileTypes: [...types, "*"],
    defaultFor: types,
    readOnly: true,
  });
  app.docRegistry.addModelFactory(new NoContent());
  for (const type of [named, suffixed]) app.docRegistry.addFileType(type);
  app.docRegistry.addWidgetFactory(factory);

  const tracker = new apputils.WidgetTracker<IDocumentWidget>({ namespace: FACTORY });
  factory.widgetCreated.connect((_, tab) => {
    tracker.add(tab);
    tab.context.pathChanged.connect(() => tracker.save(tab));
  });
  restorer?.restore(tracker, {
    command: "docmanager:open",
    args: (tab) => ({ path: tab.context.path, factory: FACTORY }),
    name: (tab) => tab.context.path,
  });
}

/** Offers to compare two files that are selected in the file browser. The older one is the baseline. */
export function addComparison(lab: Lab, browsers: FileBrowsers, restorer: ILayoutRestorer | null): void {
  const { app, apputils } = lab;
  const tracker = new apputils.WidgetTracker({ namespace: COMPARE });
  const compared = new WeakMap<Widget, Files>();
  const selected = () => {
    const items = [...(browsers.tracker.currentWidget?.selectedItems() ?? [])];
    if (items.length !== 2 || items.some(({ type }) => type !== "file")) return undefined;
    items.sort((a, b) => Date.parse(a.last_modified) - Date.parse(b.last_modified));
    return { before: items[0].path, path: items[1].path };
  };
  app.commands.addCommand(COMPARE, {
    label: "Compare with fxviz",
    isVisible: () => !!selected(),
    execute(args) {
      const files = args.before ? { before: String(args.before), path: String(args.path) } : selected();
      if (!files) return;
      const tab = new apputils.MainAreaWidget({ content: new FileViewer(lab, () => files).widget });
      tab.title.label = `${baseName(files.before)} → ${baseName(files.path)}`;
      compared.set(tab, files);
      tracker.add(tab);
      app.shell.add(tab, "main");
    },
  });
  app.contextMenu.addItem({ command: COMPARE, selector: '.jp-DirListing-item[data-isdir="false"]', rank: 2 });
  restorer?.restore(tracker, {
    command: COMPARE,
    args: (tab) => compared.get(tab) ?? {},
    name: (tab) => JSON.stringify(compared.get(tab)),
  });
}
