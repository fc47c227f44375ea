/** The JupyterLab extension: a renderer for cells' outputs, and a tab for files. */

import type * as Application from "@jupyterlab/application";
import type * as AppUtils from "@jupyterlab/apputils";
import type * as Documents from "@jupyterlab/docregistry";
import type * as RenderMime from "@jupyterlab/rendermime";
import type * as Services from "@jupyterlab/services";
import type * as Widgets from "@lumino/widgets";
import { readArchive } from "../schema/archive";
import { leadOf } from "../state/findings";
import { Store } from "../state/store";
import { fromFragment, fromOptions } from "../state/view";
import { whileLive } from "./kernel";
import type { CallbackOutput, CellOutput } from "./messages";
import { fail, mount } from "./mount";
import { OutputViewer } from "./output";

/** The packages that JupyterLab hands over at run time. Only their types are imported. */
interface Shared {
  "@jupyterlab/application": typeof Application;
  "@jupyterlab/apputils": typeof AppUtils;
  "@jupyterlab/docregistry": typeof Documents;
  "@jupyterlab/rendermime": typeof RenderMime;
  "@jupyterlab/services": typeof Services;
  "@lumino/widgets": typeof Widgets;
}
type Need = <Name extends keyof Shared>(name: Name) => Promise<Shared[Name]>;
type Context = Documents.DocumentRegistry.Context;
type MimeModel = RenderMime.IRenderMime.IMimeModel;

const MIME = "application/vnd.fxviz+json";
const CALLBACKS_MIME = "application/vnd.fxviz.callbacks+json";
const FACTORY = "fxviz";
// The files that a double-click opens. Open With takes any other, such as a plug-in's.
const SUFFIXES = [".pt2", ".pte", ".bpte", ".nir", ".etrecord", ".fxviz"];
const SUFFIX_PATTERN = "etrecord.*\\.bin$";
const NO_SAVE_AS = "This tab only shows the file. To copy it, choose Duplicate in the file browser.";
const POLL_MS = 2000;

/** `need` gives one of the packages that JupyterLab shares with its extensions. */
export async function lab(bundle: unknown, need: Need): Promise<Application.JupyterFrontEndPlugin<void>> {
  const [
    { Panel, Widget },
    docs,
    { ServerConnection },
    { Notification, WidgetTracker },
    { ILayoutRestorer },
    { IRenderMimeRegistry },
  ] = await Promise.all([
    need("@lumino/widgets"),
    need("@jupyterlab/docregistry"),
    need("@jupyterlab/services"),
    need("@jupyterlab/apputils"),
    need("@jupyterlab/application"),
    need("@jupyterlab/rendermime"),
  ]);

  /** Draws from the output's own data, and joins the kernel's widget if and when there is one. */
  class Output extends Widget {
    private viewer?: OutputViewer;
    private output!: MimeModel;

    async renderModel(output: MimeModel): Promise<void> {
      this.output = output;
      const record = output.data[MIME] as unknown as CellOutput;
      if (this.viewer?.take(record)) return;
      this.viewer?.close();
      this.viewer = new OutputViewer(this.node, record, bundle, (newer) =>
        this.output.setData({ data: { ...this.output.data, [MIME]: newer as unknown as MimeModel["data"] } }),
      );
    }

    dispose(): void {
      this.viewer?.close();
      super.dispose();
    }
  }

  /** Shows the Output widget that callbacks print to, for as long as their viewer has a kernel. */
  class Callbacks extends Panel {
    private end?: () => void;

    async renderModel({ data }: MimeModel): Promise<void> {
      const { id, output } = data[CALLBACKS_MIME] as unknown as CallbackOutput;
      this.end?.();
      this.end = whileLive(id, ({ widget_manager: manager }) => {
        const view = manager
          ?.get_model(output)
          .then((model) => manager.create_view(model))
          .catch(() => undefined);
        view?.then((made) => made && !this.isDisposed && this.addWidget(made.luminoWidget));
        return () => view?.then((made) => made?.remove());
      });
    }

    dispose(): void {
      this.end?.();
      super.dispose();
    }
  }

  class FileView extends Widget {
    private end = () => {};
    private store?: Store;
    private stamp = "";
    private readonly timer = setInterval(() => this.isVisible && this.follow(), POLL_MS);

    constructor(
      private readonly context: Context,
      private readonly services: Services.ServiceManager.IManager,
    ) {
      super();
      this.follow();
    }

    /** Reads the file again if it has changed, and keeps the view. */
    private async follow(): Promise<void> {
      const { contents, serverSettings } = this.services;
      const stamp = await contents.get(this.context.path, { content: false }).then(
        (info) => `${info.last_modified} ${info.size}`,
        // A server that cannot be reached says nothing about the file.
        (error: Partial<Services.ServerConnection.ResponseError>) =>
          error.response?.status === 404 ? "gone" : this.stamp || "unknown",
      );
      if (stamp === this.stamp || this.isDisposed) return;
      this.stamp = stamp;
      if (stamp === "gone") {
        const text = `${this.context.path} was deleted or moved. It will be drawn again if it comes back.`;
        return this.replace((host) => fail(host, text, ""));
      }
      if (!this.store) this.replace((host) => host.append("Reading the file…"));
      try {
        const url = `${serverSettings.baseUrl}fxviz/document?path=${encodeURIComponent(this.context.localPath)}`;
        const response: Response = await ServerConnection.makeRequest(url, {}, serverSettings);
        if (!response.ok)
          throw new Error((await response.json().catch(() => ({}))).message ?? response.statusText);
        const archive = readArchive(new DataView(await response.arrayBuffer()));
        if (stamp !== this.stamp || this.isDisposed) return;
        const { manifest } = archive;
        const atStart = manifest.outline && leadOf(manifest)?.graph == null;
        const first = fromOptions(atStart ? { stage: manifest.graphs[0].name } : {}, manifest);
        const store = new Store(archive, fromFragment(this.store?.fragment ?? "", manifest, first));
        this.replace((host) => (this.end = mount(host, store, true, bundle)));
        this.store = store;
      } catch (error) {
        if (stamp === this.stamp) this.replace((host) => fail(host, (error as Error).message, ""));
      }
    }

    private replace(fill: (host: HTMLElement) => void): void {
      this.end();
      this.end = () => {};
      const host = document.createElement("div");
      host.dataset.fxvizState = "loading";
      host.style.height = "100%";
      this.node.replaceChildren(host);
      fill(host);
    }

    dispose(): void {
      clearInterval(this.timer);
      this.end();
      super.dispose();
    }
  }

  /** With no format, JupyterLab fetches none of the file, which may hold gigabytes of weights. */
  class NoContent extends docs.Base64ModelFactory {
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
        Notification.info(NO_SAVE_AS, { autoClose: 8000 });
        return false;
      },
      createCheckpoint: async () => ({ id: "", last_modified: "" }),
      listCheckpoints: async () => [],
      restoreCheckpoint: async () => {},
    } satisfies Partial<Context>);

  function activate(
    app: Application.JupyterFrontEnd,
    renderers: RenderMime.IRenderMimeRegistry,
    restorer: Application.ILayoutRestorer | null,
  ): void {
    // Ahead of the widget renderer at -10, which shows nothing without a kernel.
    renderers.addFactory({ safe: true, mimeTypes: [MIME], createRenderer: () => new Output() }, -20);
    renderers.addFactory(
      { safe: true, mimeTypes: [CALLBACKS_MIME], createRenderer: () => new Callbacks() },
      -20,
    );

    class Factory extends docs.ABCWidgetFactory<Documents.IDocumentWidget> {
      createNewWidget(context: Context) {
        const content = new FileView(context, app.serviceManager);
        return new docs.DocumentWidget({ context: withoutWrites(context), content });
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

    const tracker = new WidgetTracker<Documents.IDocumentWidget>({ namespace: FACTORY });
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

  return {
    id: "fxviz:viewer",
    autoStart: true,
    requires: [IRenderMimeRegistry],
    optional: [ILayoutRestorer],
    activate,
  };
}
