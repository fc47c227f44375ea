/** Follows the open notebooks: where an output is, when one is saved, and when its kernel has gone. */

import type { IDocumentWidget } from "@jupyterlab/docregistry";
import type { IOutputModel } from "@jupyterlab/rendermime";
import type { Widget } from "@lumino/widgets";
import { type JupyterModel, type Model, registry } from "../kernel";
import type { Lab } from "./packages";

/** What we use of `CodeCell` and `NotebookPanel`. Other kinds of cell have no outputs and no count. */
export interface Cell extends Widget {
  editor: Editor | null;
  outputArea?: { widgets: readonly Widget[]; model: { get(index: number): IOutputModel } };
  model: { executionCount?: number | null; sharedModel: { getSource(): string } };
}
export interface Editor {
  setCursorPosition(position: { line: number; column: number }): void;
  focus(): void;
}
export type Notebook = IDocumentWidget<
  Widget & { widgets: readonly Cell[]; activeCellIndex: number; scrollToCell(cell: Cell): Promise<void> }
>;

/** Something that writes its state into an output. */
export interface Saver {
  readonly node: HTMLElement;
  /** Writes what has changed, even if it is too slight to mark the notebook as changed. */
  beforeSave(): void;
}

const notebooks = new Set<Notebook>();
/** Viewers come first, since a widget round them stores what they have written. */
export const savers = { viewers: new Set<Saver>(), widgets: new Set<Saver>() };

/** Finds the notebook, and the output of one of its cells, that an element is drawn in. */
export function ownerOf(
  element: Element,
): { notebook: Notebook; output: IOutputModel; node: HTMLElement } | undefined {
  for (const notebook of notebooks) {
    // A cell that is out of sight may be out of the page too, so each is asked.
    const area = notebook.content.widgets.find(({ node }) => node.contains(element))?.outputArea;
    const index = area?.widgets.findIndex(({ node }) => node.contains(element)) ?? -1;
    if (area && index >= 0)
      return { notebook, output: area.model.get(index), node: area.widgets[index].node };
  }
}

/** Whether a widget's kernel has restarted or ended, or it was only read from the notebook's file. */
export function isDead({ comm }: JupyterModel): boolean {
  return !comm || !!comm.jsServicesComm?.isDisposed;
}

export async function modelOf({ widget_manager }: Model, id: string): Promise<JupyterModel | undefined> {
  try {
    return await widget_manager?.get_model(id);
  } catch {
    return undefined;
  }
}

/** JupyterLab keeps the widgets of a kernel that has gone, and each of ours holds a whole viewer. */
async function closeIfDead(model: Model): Promise<void> {
  const [viewer, output] = await Promise.all(
    [model.get("_id"), model.get("_output_id")].map((id) => modelOf(model, id)),
  );
  if (!viewer?.comm || !isDead(viewer)) return;
  for (const each of [viewer, output].flatMap((each) => (each ? [each, each.get("layout")] : [])))
    each._handle_comm_closed();
}

export function watchNotebooks({ app }: Lab): void {
  app.docRegistry.addWidgetExtension("Notebook", {
    createNew(notebook: Notebook, { saveState, sessionContext }) {
      notebooks.add(notebook);
      notebook.disposed.connect(() => notebooks.delete(notebook));
      // The signal comes just before the notebook is turned into JSON.
      saveState.connect((_, state) => {
        for (const saver of state === "started" ? [...savers.viewers, ...savers.widgets] : [])
          if (ownerOf(saver.node)?.notebook === notebook) saver.beforeSave();
      }, notebook);
      const sweep = () => registry().forEach(closeIfDead);
      sessionContext.connectionStatusChanged.connect(sweep, notebook);
      sessionContext.kernelChanged.connect(sweep, notebook);
      // A kernel that crashed is restarted over the same connection.
      sessionContext.statusChanged.connect((_, now) => /busy|idle/.test(now) || setTimeout(sweep), notebook);
    },
  });
}
