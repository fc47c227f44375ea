/** The JupyterLab extension: a renderer for cells' outputs, and a tab for files. */

import { fromBase64, readArchive } from "../schema/archive";
import { Store } from "../state/store";
import { fromFragment, fromOptions, type Options } from "../state/view";
import { cell, connect, type Model, REGISTERED, registry } from "./kernel";
import { fail, mount } from "./mount";

// biome-ignore lint/suspicious/noExplicitAny: JupyterLab hands over its packages at run time
type Lab = any;

const MIME = "application/vnd.fxviz+json";
const FACTORY = "fxviz";
const SUFFIXES = [".pt2", ".pte", ".nir", ".etrecord", ".fxviz"];
const POLL_MS = 2000;

/** `need` gives one of the packages that JupyterLab shares with its extensions. */
export async function lab(bundle: unknown, need: (name: string) => Promise<Lab>) {
  const [
    { Widget },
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
    private end = () => {};

    async renderModel({ data }: Lab): Promise<void> {
      const { archive: text, options, id }: { archive: string; options: Options; id: string } = data[MIME];
      this.end();
      this.node.replaceChildren();
      const { host, log } = cell(this.node, options ?? {});
      try {
        const archive = readArchive(new DataView(fromBase64(text).buffer));
        const store = new Store(archive, fromOptions(options, archive.manifest));
        const unmount = mount(host, store, false, bundle);
        let [model, part] = [undefined as Model | undefined, () => {}];
        let ahead = false;
        store.onChange = () => (ahead = true);
        const join = () => {
          if (registry().get(id) === model) return;
          part();
          model?.off("msg:custom", closed);
          model = registry().get(id);
          part = model ? connect(model, store, archive, log, ahead) : () => {};
          model?.on("msg:custom", closed);
        };
        // Python's one message is that the viewer was closed. A kernel's end leaves the picture.
        const closed = () => {
          this.end();
          this.node.replaceChildren();
        };
        addEventListener(REGISTERED, join);
        join();
        this.end = () => {
          this.end = () => {};
          removeEventListener(REGISTERED, join);
          model?.off("msg:custom", closed);
          part();
          unmount();
        };
      } catch (error) {
        fail(host, error);
      }
    }

    dispose(): void {
      this.end();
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
      const info = await contents.get(this.context.path, { content: false }).catch(() => undefined);
      const stamp = info ? `${info.last_modified} ${info.size}` : this.stamp || "missing";
      if (stamp === this.stamp) return;
      this.stamp = stamp;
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

    class Factory extends docs.ABCWidgetFactory {
      createNewWidget(context: Lab) {
        return new docs.DocumentWidget({ context, content: new FileView(context, app.serviceManager) });
      }
    }
    const named = {
      name: "fxviz-etrecord",
      displayName: "ETRecord",
      extensions: [],
      pattern: "etrecord.*\\.bin$",
      fileFormat: "base64",
    };
    const suffixed = {
      name: "fxviz-graph",
      displayName: "Graph",
      extensions: SUFFIXES,
      fileFormat: "base64",
    };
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
