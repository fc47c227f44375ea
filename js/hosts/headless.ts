/** Paints an SVG in an engine that has no browser behind it. `fxviz/views/files.py` calls this. */

import { sheetOf } from "../draw/sheet";
import { toSvg } from "../draw/svg";
import { themeFor } from "../draw/theme";
import { buildNow } from "../scene/scene";
import { Document } from "../schema/document";
import type { Manifest } from "../schema/wire";
import { highlighted, searchAgain } from "../state/highlights";
import { picturesOf } from "../state/showing";
import { fromOptions, type Options } from "../state/view";

interface Job {
  manifest: Manifest;
  options: Options;
  /** The room that the first view is to fill, and the height at which the picture is cut off. */
  room: [number, number];
  limit: number | null;
}

async function draw(
  { manifest, options, room, limit }: Job,
  chunk: (key: string) => string,
): Promise<string> {
  const saved = fromOptions(options, manifest);
  const document = new Document({ manifest, chunk });
  // Of a trace, only the stage's own compile is here.
  if (!document.holds(saved.view.split ?? saved.view.stage)) saved.view.split = undefined;
  const { panes = [], found = { nodes: [] } } =
    (await picturesOf(document, saved.view, {
      folds: saved.folds,
      reveal: !saved.windows,
      last: [],
      // A search by source line needs the nodes' details, which may have been left out.
      find: (staged) => searchAgain(document, saved, staged).catch(() => ({ nodes: [] })),
      room: async () => room,
      run: async (building) => buildNow(building),
    })) ?? {};
  return toSvg(
    sheetOf(highlighted(panes, found, saved.cone), themeFor(false), saved.query, limit ?? undefined),
  );
}

Object.assign(globalThis, { draw });
