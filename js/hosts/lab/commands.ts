/** A viewer's actions as JupyterLab commands, and its move to a tab beside the notebook. */

import type { ICommandPalette } from "@jupyterlab/apputils";
import type { Widget } from "@lumino/widgets";
import { BINDINGS } from "../../panels/keys";
import { saveView } from "../../panels/saving";
import type { Store } from "../../state/store";
import { ownerOf } from "./notebooks";
import { hasTabs, type Lab } from "./packages";

interface Viewer {
  host: HTMLElement;
  store: Store;
  /** The tab that it has moved to. */
  tab?: Widget;
}

const MOVE = "fxviz:move-to-tab";
/** Each command that does what a key does: its id, its label and the key. */
const KEYS = [
  ["search", "Search the Graph", "/"],
  ["open-all", "Open Every Group", "e"],
  ["close-all", "Close Every Group", "c"],
  ["every-op", "Show Every Op", "v"],
  ["first-view", "Back to the First View", "r"],
  ["fit", "Fit the Whole Graph", "0"],
  ["zoom-in", "Zoom In", "+"],
  ["zoom-out", "Zoom Out", "-"],
  ["ancestors", "Light Up Ancestors", "a"],
  ["descendants", "Light Up Descendants", "d"],
  ["neighbours", "Only the Neighbours of the Selection", "o"],
  ["previous-stage", "Previous Stage", ","],
  ["next-stage", "Next Stage", "."],
  ["previous-change", "Previous Change", "p"],
  ["next-change", "Next Change", "n"],
  ["split", "Split View", "s"],
  ["full-screen", "Full Screen", "f"],
  ["help", "Help", "?"],
];

/** The one that the user was last in comes last. */
const viewers = new Set<Viewer>();

/** Lets the commands act on a viewer, until the function that this returns is called. */
export function enlist(lab: Lab, host: HTMLElement, store: Store): () => void {
  const viewer: Viewer = { host, store };
  viewers.add(viewer);
  host.addEventListener("focusin", () => viewers.delete(viewer) && viewers.add(viewer));
  store.hostActions = () => (canMove(lab, viewer) ? [["Move to a tab", () => moveToTab(lab, viewer)]] : []);
  return () => {
    viewers.delete(viewer);
    viewer.tab?.dispose();
  };
}

/** The viewer in the active cell, or else the one last used in the current tab. */
function currentViewer({ app }: Lab): Viewer | undefined {
  const inTab = [...viewers].filter(({ host }) => app.shell.currentWidget?.node.contains(host));
  return inTab.findLast(({ host }) => host.closest(".jp-Cell.jp-mod-active")) ?? inTab.at(-1);
}

function canMove(lab: Lab, { host }: Viewer): boolean {
  return hasTabs(lab) && !!ownerOf(host);
}

/** The element itself moves, so it keeps its view and its kernel. Closing the tab brings it back. */
function moveToTab({ app, apputils, widgets }: Lab, viewer: Viewer): void {
  const { host, store } = viewer;
  // The menu of the viewer may offer the move until it is next drawn.
  if (viewer.tab) return;
  const ref = ownerOf(host)?.notebook.id;
  const tab = new apputils.MainAreaWidget({ content: new widgets.Widget() });
  tab.title.label = store.manifest.peek().title || "fxviz";
  const back = document.createElement("button");
  back.className = "jp-mod-styled jp-mod-reject";
  back.textContent = "Bring the viewer back from its tab";
  back.onclick = () => tab.dispose();
  const { height } = host.style;
  const place = (inTab: boolean) => {
    viewer.tab = inTab ? tab : undefined;
    host.style.height = inTab ? "100%" : height;
    host.toggleAttribute("data-fxviz-tab", inTab);
  };
  tab.disposed.connect(() => {
    back.replaceWith(host);
    place(false);
  });
  host.replaceWith(back);
  tab.content.node.append(host);
  place(true);
  app.shell.add(tab, "main", { ref, mode: "split-right" });
}

export function addCommands(lab: Lab, palette: ICommandPalette | null): void {
  const { commands, contextMenu } = lab.app;
  const add = (
    id: string,
    label: string,
    run: (viewer: Viewer) => void,
    can = (_: Viewer): boolean => true,
  ) => {
    commands.addCommand(id, {
      label: `fxviz: ${label}`,
      isEnabled: () => [currentViewer(lab)].some((viewer) => viewer && can(viewer)),
      execute() {
        const viewer = currentViewer(lab);
        if (viewer && can(viewer)) run(viewer);
      },
    });
    palette?.addItem({ command: id, category: "fxviz" });
  };
  for (const [id, label, key] of KEYS) {
    const binding = BINDINGS.find(({ keys }) => keys.includes(key));
    add(`fxviz:${id}`, label, ({ host, store }) => {
      const root = host.shadowRoot?.querySelector(".app") as HTMLElement;
      root.focus();
      store.touched = true;
      binding?.run(store, binding.keys.indexOf(key), root);
    });
  }
  for (const format of ["svg", "png", "html"] as const) {
    const save = ({ store }: Viewer) => saveView(store, format, String(lab.bundle));
    add(`fxviz:save-as-${format}`, `Save as ${format.toUpperCase()}`, save);
  }
  add(
    MOVE,
    "Move the Viewer to a Tab",
    (it) => moveToTab(lab, it),
    (it) => canMove(lab, it),
  );
  if (hasTabs(lab)) contextMenu.addItem({ command: MOVE, selector: ".jp-Notebook [data-fxviz-state]" });
}
