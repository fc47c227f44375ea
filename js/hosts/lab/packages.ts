/** The packages that JupyterLab hands to an extension at run time. Only their types are imported. */

import type * as Application from "@jupyterlab/application";
import type * as AppUtils from "@jupyterlab/apputils";
import type * as Documents from "@jupyterlab/docregistry";
import type * as RenderMime from "@jupyterlab/rendermime";
import type * as Services from "@jupyterlab/services";
import type * as CoreUtils from "@lumino/coreutils";
import type * as Widgets from "@lumino/widgets";

export interface FileBrowsers {
  tracker: { currentWidget: { selectedItems(): Iterable<Services.Contents.IModel> } | null };
}

export interface Packages {
  application: typeof Application;
  apputils: typeof AppUtils;
  docregistry: typeof Documents;
  // The package's own types would bring in a hundred more packages.
  filebrowser: { IFileBrowserFactory: CoreUtils.Token<FileBrowsers> };
  rendermime: typeof RenderMime;
  services: typeof Services;
  coreutils: typeof CoreUtils;
  widgets: typeof Widgets;
}

/** What each part of the extension is given. */
export interface Lab extends Packages {
  app: Application.JupyterFrontEnd;
  /** The function that holds all of the viewer's code. */
  bundle: unknown;
}

export async function loadPackages(need: (name: string) => Promise<unknown>): Promise<Packages> {
  const scopes = {
    "@jupyterlab": ["application", "apputils", "docregistry", "filebrowser", "rendermime", "services"],
    "@lumino": ["coreutils", "widgets"],
  };
  const loading = Object.entries(scopes).flatMap(([scope, names]) =>
    names.map(async (name) => [name, await need(`${scope}/${name}`)]),
  );
  return Object.fromEntries(await Promise.all(loading));
}

/** Whether the application can show a second tab, as Notebook 7 cannot. */
export function hasTabs({ app, application }: Lab): boolean {
  return app.shell instanceof application.LabShell;
}

/** Asks a route of `fxviz/server.py`. Its refusal is thrown, with the server's own message. */
export async function ask(lab: Lab, route: string, query: Record<string, string>): Promise<Response> {
  const settings = lab.app.serviceManager.serverSettings;
  const url = `${settings.baseUrl}fxviz/${route}?${new URLSearchParams(query)}`;
  const response = await lab.services.ServerConnection.makeRequest(url, {}, settings);
  if (response.ok) return response;
  throw new Error((await response.json().catch(() => ({}))).message ?? response.statusText);
}
