/** Paints an SVG in an engine that has no browser behind it. `fxviz/views/svg.py` calls this. */

import { OpSet } from "../draw/sight";
import { toSvg } from "../draw/svg";
import { themeFor } from "../draw/theme";
import { revealed } from "../scene/folds";
import { openingView } from "../scene/opening";
import { buildNow } from "../scene/scene";
import { Document } from "../schema/document";
import type { Manifest } from "../schema/wire";
import { stageOf } from "../state/staging";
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
  const { view, folds } = fromOptions(options, manifest);
  const { scene, colouring, graph } = await stageOf(new Document({ manifest, chunk }), view.stage, view);
  const { flow } = scene;
  const ops = view.selected
    .flatMap((id) => graph.find(id) ?? [])
    .map((node) => flow.opOf[flow.hiding.host(node)]);
  const opening = folds ? { folds, picture: undefined } : buildNow(openingView(scene, ...room));
  const opened = revealed(
    opening.folds,
    ops.map((op) => scene.tree.around(op)),
  );
  const picture = (opened === opening.folds && opening.picture) || buildNow(scene.build(opened));
  return toSvg(
    picture,
    { flow, colouring, theme: themeFor(false), selected: new OpSet(new Set(ops)) },
    limit ?? undefined,
  );
}

Object.assign(globalThis, { draw });
