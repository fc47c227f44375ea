/** The renderers of a viewer's output, of what its callbacks print, and of a widget that holds viewers. */

import type { IOutput } from "@jupyterlab/nbformat";
import type { IRenderMimeRegistry } from "@jupyterlab/rendermime";
import type { ReadonlyPartialJSONValue } from "@lumino/coreutils";
import { readArchive, toBase64, writeArchive } from "../../schema/archive";
import {
  type JupyterModel,
  type JupyterView,
  latestArchive,
  type Model,
  onClosed,
  optionsOf,
  REGISTERED,
  registry,
  shared,
  whileLive,
} from "../kernel";
import type { CellOutput, WidgetOutput } from "../messages";
import {
  BOX,
  CALLBACKS,
  embeddedWith,
  erase,
  type Forms,
  HTML,
  MIME,
  type Output,
  rewrite,
  SVG,
  stillForms,
  WIDGET,
} from "./forms";
import { isDead, modelOf, ownerOf, type Saver, savers } from "./notebooks";
import type { Lab } from "./packages";
import { NotebookViewer, SETTLE_MS } from "./viewer";

interface LiveWidget {
  model: JupyterModel;
  view?: JupyterView;
}

const recordOf = (output: Output, mime: string) => output.data[mime] as unknown as WidgetOutput;

/** The outputs that stand for the viewers inside an element. */
function viewersIn(node: HTMLElement): IOutput[] {
  const inside = [...savers.viewers].filter((viewer) => node.contains(viewer.node)) as NotebookViewer[];
  inside.sort((a, b) => (a.node.compareDocumentPosition(b.node) & Node.DOCUMENT_POSITION_FOLLOWING ? -1 : 1));
  return inside.map(({ forms }) => JSON.parse(JSON.stringify({ output_type: "display_data", data: forms })));
}

const viewerId = ({ data }: IOutput) => ((data as Forms)[MIME] as CellOutput).id;

/**
 * A notebook keeps only the id of a widget such as a VBox. So if the viewer at `node` is inside one, this
 * stores it in that widget's output, which `StoredWidget` draws from then on.
 */
function storeInBox(node: HTMLElement, hasChanged: boolean): void {
  const owner = ownerOf(node);
  if (!owner || MIME in owner.output.data || CALLBACKS in owner.output.data) return;
  const [old, stored] = [recordOf(owner.output, BOX), viewersIn(owner.node)];
  const widget = old?.output ?? (owner.output.data[WIDGET] as Forms | undefined)?.model_id;
  const ids = stored.map(viewerId);
  if (!widget || !ids.length || (!hasChanged && ids.every((id) => old?.stored?.map(viewerId).includes(id))))
    return;
  const id = ids.find((each) => registry().has(each)) ?? old?.id;
  if (id) rewrite(owner.output, { [BOX]: { id, output: widget, stored }, [HTML]: stillForms(stored)[HTML] });
}

export function addRenderers(lab: Lab, renderers: IRenderMimeRegistry): void {
  const { Panel, Widget } = lab.widgets;

  /** Draws from the output's own data, and joins the kernel's widget if and when there is one. */
  class ViewerOutput extends Widget implements Saver {
    private viewer?: NotebookViewer;
    private output!: Output;

    async renderModel(output: Output): Promise<void> {
      this.output = output;
      savers.widgets.add(this);
      const [record, picture] = [output.data[MIME] as unknown as CellOutput, output.data[SVG] as string];
      if (this.viewer?.take(record, picture)) return;
      this.viewer?.close();
      const joined = () => storeInBox(this.node, false);
      this.viewer = new NotebookViewer(lab, this.node, record, picture, (it) => this.write(it), joined);
    }

    /** A host that knows widgets would prefer this one to the picture, though it has no kernel. */
    beforeSave(): void {
      if (WIDGET in this.output.data) rewrite(this.output, { [WIDGET]: undefined });
    }

    private write(forms?: Forms): void {
      const { output, node } = this;
      const html = output.data[HTML];
      if (!forms) erase(output);
      else
        rewrite(output, {
          ...forms,
          [HTML]: html && embeddedWith(html, forms[MIME] as CellOutput, forms[SVG]),
        });
      storeInBox(node, true);
    }

    dispose(): void {
      savers.widgets.delete(this);
      this.viewer?.close();
      super.dispose();
    }
  }

  /** Shows a widget for as long as it has a kernel, and otherwise the outputs that were stored for it. */
  class StoredWidget extends Panel implements Saver {
    private output!: Output;
    private live?: LiveWidget;
    /** Whether the stored outputs on show were trusted. It is undefined while none are on show. */
    private shownTrusted?: boolean;
    private timer?: number;
    private stopHearing?: () => void;

    constructor(private readonly mime: string) {
      super();
    }

    async renderModel(output: Output): Promise<void> {
      this.output = output;
      savers.widgets.add(this);
      addEventListener(REGISTERED, this.choose);
      if (this.mime === CALLBACKS)
        this.stopHearing ??= whileLive(recordOf(output, CALLBACKS).id, (model) =>
          onClosed(model, () => erase(this.output)),
        );
      await this.choose();
    }

    private readonly choose = async (): Promise<void> => {
      const { id, output, stored = [] } = recordOf(this.output, this.mime);
      const viewer = registry().get(id);
      const model = this.live?.model ?? (viewer && (await modelOf(viewer, output)));
      if (this.isDisposed) return;
      if (!model || isDead(model)) return this.showStored(stored);
      if (this.live) return;
      const live: LiveWidget = { model };
      this.clear();
      this.live = live;
      model.on("change:outputs", this.keepSoon);
      live.view = await model.widget_manager.create_view(model);
      if (this.live === live) this.addWidget(live.view.luminoWidget ?? live.view.pWidget);
      else live.view.remove();
    };

    private showStored(stored: IOutput[]): void {
      const { trusted } = this.output;
      if (this.shownTrusted === trusted) return;
      this.clear();
      this.shownTrusted = trusted;
      for (const value of stored) {
        const model = new lab.rendermime.OutputModel({ value, trusted });
        const mime = renderers.preferredMimeType(model.data, trusted ? "any" : "ensure");
        if (!mime) continue;
        const renderer = renderers.createRenderer(mime);
        this.addWidget(renderer);
        renderer.renderModel(model);
      }
    }

    private clear(): void {
      clearTimeout(this.timer);
      this.live?.model.off("change:outputs", this.keepSoon);
      this.live?.view?.remove();
      this.live = this.shownTrusted = undefined;
      for (const child of [...this.widgets]) child.dispose();
    }

    private readonly keepSoon = (): void => {
      clearTimeout(this.timer);
      this.timer = setTimeout(() => this.keepPrinted(), SETTLE_MS);
    };

    private keepPrinted(): void {
      clearTimeout(this.timer);
      if (!this.live || this.mime !== CALLBACKS) return;
      const record = recordOf(this.output, CALLBACKS);
      const withoutWidgets = (key: string, value: unknown) => (key === WIDGET ? undefined : value);
      const stored = JSON.parse(JSON.stringify(this.live.model.get("outputs"), withoutWidgets));
      if (!lab.coreutils.JSONExt.deepEqual(stored, (record.stored ?? []) as ReadonlyPartialJSONValue))
        rewrite(this.output, { [CALLBACKS]: { ...record, stored }, ...stillForms(stored) });
    }

    beforeSave(): void {
      const { output, node } = this;
      this.keepPrinted();
      const { output: model_id } = recordOf(output, this.mime);
      const holdsViewers = viewersIn(node).length || node.querySelector("[data-fxviz-state]");
      if (this.mime === BOX && this.live?.view && !holdsViewers) {
        const widget = { version_major: 2, version_minor: 0, model_id };
        rewrite(output, { [BOX]: undefined, [HTML]: undefined, [WIDGET]: widget });
      } else {
        storeInBox(node, true);
        if (WIDGET in output.data) rewrite(output, { [WIDGET]: undefined });
      }
    }

    dispose(): void {
      savers.widgets.delete(this);
      removeEventListener(REGISTERED, this.choose);
      this.stopHearing?.();
      this.clear();
      super.dispose();
    }
  }

  // Ahead of the widget renderer at -10, which shows nothing without a kernel.
  const RANK = -20;
  renderers.addFactory({ safe: true, mimeTypes: [MIME], createRenderer: () => new ViewerOutput() }, RANK);
  renderers.addFactory(
    { safe: true, mimeTypes: [CALLBACKS, BOX], createRenderer: ({ mimeType }) => new StoredWidget(mimeType) },
    RANK,
  );

  shared.fxvizDraw = (model: Model, element: HTMLElement) => {
    const archive = toBase64(writeArchive(latestArchive(model, readArchive(model.get("_archive")))));
    const [id, note, log] = [model.get("_id"), model.get("_note"), model.get("_log")];
    const record = { id, options: optionsOf(model), archive, note, log };
    const [write, joined] = [true, false].map((hasChanged) => () => storeInBox(element, hasChanged));
    const viewer = new NotebookViewer(lab, element, record, undefined, write, joined);
    return () => viewer.close();
  };
}
