/** The JupyterLab extension: renderers for cells' outputs, tabs for files, and commands. */

import type { ILayoutRestorer, JupyterFrontEnd, JupyterFrontEndPlugin } from "@jupyterlab/application";
import type { ICommandPalette } from "@jupyterlab/apputils";
import type { IRenderMimeRegistry } from "@jupyterlab/rendermime";
import { addCommands } from "./commands";
import { addComparison, addFileTabs } from "./files";
import { watchNotebooks } from "./notebooks";
import { addRenderers } from "./outputs";
import { type FileBrowsers, hasTabs, loadPackages } from "./packages";

/** `need` gives one of the packages that JupyterLab shares with its extensions. */
export async function lab(
  bundle: unknown,
  need: (name: string) => Promise<unknown>,
): Promise<JupyterFrontEndPlugin<void> | []> {
  // Voilà loads every extension, but shares only some of the packages. The widget works alone there.
  if (!(await need("@jupyterlab/filebrowser").catch(() => false))) return [];
  const packages = await loadPackages(need);
  const { application, apputils, filebrowser, rendermime } = packages;
  return {
    id: "fxviz:viewer",
    autoStart: true,
    requires: [rendermime.IRenderMimeRegistry],
    optional: [application.ILayoutRestorer, apputils.ICommandPalette, filebrowser.IFileBrowserFactory],
    activate(
      app: JupyterFrontEnd,
      renderers: IRenderMimeRegistry,
      restorer: ILayoutRestorer | null,
      palette: ICommandPalette | null,
      browsers: FileBrowsers | null,
    ) {
      const lab = { ...packages, app, bundle };
      addRenderers(lab, renderers);
      watchNotebooks(lab);
      addFileTabs(lab, restorer);
      if (browsers && hasTabs(lab)) addComparison(lab, browsers, restorer);
      addCommands(lab, palette);
    },
  };
}
