/** The JupyterLab extension: a renderer for cells' outputs, and a tab for files. */

import { readArchive } from "../schema/archive";
import { Store } from "../state/store";
import { fromFragment, fromOptions } from "../state/view";
import { whileLive } from "./kernel";
import type { CallbackOutput, CellOutput } from "./messages";
import { fail, mount } from "./mount";
import { OutputViewer } from "./output";

// biome-ignore lint/suspicious/noExplicitAny: JupyterLab hands over its packages at run time
type Lab = any;

const MIME = "application/vnd.fxviz+json";
const CALLBACKS_MIME = "application/vnd.fxviz.callbacks+json";
const FACTORY = "fxviz";
// The files that a double-click opens. Open With takes any other, such as a plug-in's.
const SUFFIXES = [".pt2", ".pte", ".bpte", ".nir", ".etrecord", ".fxviz"];
const SUFFIX_PATTERN = "etrecord.*\\.bin$";
const POLL_MS = 2000;
// The first release put a plain Output widget after each viewer. With no kernel it is a bare error.
const HIDE_DEAD_WIDGET = `<style class="fxviz-old">.jp-OutputArea-child:has(.fxviz-old) + * .lm-Panel.jp-OutputArea-output:not(:has(*)) {display:none}</style>`;

/** `need` gives one of the packages that JupyterLab shares with its extensions. */
export async function lab(bundle: unknown, need: (name: string) => Promise<Lab>) {
  const [
    { Panel, Widget },
    docs,
    { ServerConnection },
    { WidgetTracker },
    { ILayoutRestorer },
    { IRenderMimeRegistry },
  ] = await Promise.all(
    [
      "@lumino/widgets",
      ...["docregistry", "services", "apputils", "application", "rendermime"].map(
        (name) => `@jupyterlab/${name}`,
      ),
    ].map(need),
  );

  /** Draws from the output's own data, and joins the kernel's widget if and when there is one. */
  class Output extends Widget {
    private viewer?: OutputViewer;
    private output: Lab;

    async renderModel(output: Lab): Promise<void> {
      this.output = output;
      const record: CellOutput = output.data[MIME];
      if (this.viewer?.take(record)) return;
      this.viewer?.close();
      this.viewer = new OutputViewer(this.node, record, bundle, (newer) =>
        this.output.setData({ data: { ...this.output.data, [MIME]: newer } }),
      );
      if (record.note === undefined) this.node.insertAdjacentHTML("beforeend", HIDE_DEAD_WIDGET);
    }

    dispose(): void {
      this.viewer?.close();
      super.dispose();
    }
  }

  /** Shows the Output widget that callbacks print to, for as long as their viewer has a kernel. */
  class Callbacks extends Panel {
    private end?: () => void;

    async renderModel({ data }: Lab): Promise<void> {
      const { id, output }: CallbackOutput = data[CALLBACKS_MIME];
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
      private readonly context: Lab,
      private readonly services: Lab,
    ) {
      super();
      this.follow();
    }

    /** Reads the file again if it has changed, and keeps the view. */
    private async follow(): Promise<void> {
      const { contents, serverSettings } = this.services;
      const stamp = await contents.get(this.context.path, { content: false }).then(
        (info: Lab) => `${info.last_modified} ${info.size}`,
        // A server that cannot be reached says nothing about the file.
        (error: Lab) => (error.response?.status === 404 ? "gone" : this.stamp || "unknown"),
      );
      if (stamp === this.stamp || this.isDisposed) return;
      this.stamp = stamp;
      if (stamp === "gone") {
        const text = `${this.context.path} was deleted or moved. It will be drawn again if it comes back.`;
        return this.show((host) => fail(host, text, ""));
      }
      if (!this.store) this.show((host) => host.append("Reading the file…"));
      try {
        const url = `${serverSettings.baseUrl}fxviz/document?path=${encodeURIComponent(this.context.localPath)}`;
        const response: Response = await ServerConnection.makeRequest(url, {}, serverSettings);
        if (!response.ok)
          throw new Error((await response.json().catch(() => ({}))).message ?? response.statusText);
        const archive = readArchive(new DataView(await response.arrayBuffer()));
        if (stamp !== this.stamp || this.isDisposed) return;
        const { manifest } = archive;
        const first = fromOptions(manifest.outline ? { stage: manifest.graphs[0].name } : {}, manifest);
        const store = new Store(archive, fromFragment(this.store?.fragment ?? "", manifest, first));
        this.show((host) => (this.end = mount(host, store, true, bundle)));
        this.store = store;
      } catch (error) {
        if (stamp === this.stamp) this.show((host) => fail(host, (error as Error).message, ""));
      }
    }

    private show(fill: (host: HTMLElement) => void): void {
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

  function activate(app: Lab, renderers: Lab, restorer: Lab): void {
    // Ahead of the widget renderer at -10, which shows nothing without a kernel.
    renderers.addFactory({ safe: true, mimeTypes: [MIME], createRenderer: () => new Output() }, -20);
    renderers.addFactory(
      { safe: true, mimeTypes: [CALLBACKS_MIME], createRenderer: () => new Callbacks() },
      -20,
    );

    class Factory extends docs.ABCWidgetFactory {
      createNewWidget(context: Lab) {
        // Save All saves even a read-only tab, and this one holds none of its file to write.
        context.save = async () => {};
        return new docs.DocumentWidget({ context, content: new FileView(context, app.serviceManager) });
      }
    }
    const graph = { displayName: "Graph", fileFormat: "base64" };
    const named = { ...graph, name: "fxviz-named-graph", extensions: [], pattern: SUFFIX_PATTERN };
    const suffixed = { ...graph, name: "fxviz-graph", extensions: SUFFIXES };
    const types = [named.name, suffixed.name];
    const factory = new (Factory as Lab)({
      name: FACTORY,
      modelName: FACTORY,
      fileTypes: [...types, "*"],
      defaultFor: types,
      readOnly: true,
    });
    app.docRegistry.addModelFactory(new NoContent());
    for (const type of [named, suffixed]) app.docRegistry.addFileType(type);
    app.docRegistry.addWidgetFactory(factory);

    const tracker = new WidgetTracker({ namespace: FACTORY });
    factory.widgetCreated.connect((_: unknown, tab: Lab) => {
      tracker.add(tab);
      tab.context.pathChanged.connect(() => tracker.save(tab));
    });
    restorer?.restore(tracker, {
      command: "docmanager:open",
      args: (tab: Lab) => ({ path: tab.context.path, factory: FACTORY }),
      name: (tab: Lab) => tab.context.path,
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
