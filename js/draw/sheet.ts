/** A view on one sheet of paper, for an SVG or a PNG: all of each pane's picture, over the legend. */

import { CAPTION, measure, shorten, TITLE } from "../scene/text";
import { CHANGED } from "../schema/change";
import { count } from "../schema/format";
import { problemsOf } from "../schema/graph";
import type { Shown } from "../state/pane";
import { paintCorner } from "./boxes";
import { capitalised } from "./colouring";
import { paint, paintLongEdges } from "./paint";
import type { Paint, Pen } from "./pen";
import type { Sight } from "./sight";
import { blend, type Theme } from "./theme";

const MARGIN = 20;
/** A selected op's long edges run down the right of the picture. */
const LONG_EDGE_ROOM = 30;
const LINE = 22;
/** A narrow picture gets a sheet this wide, if its legend needs that. */
const LEGEND_WIDTH = 520;

export interface Sheet {
  width: number;
  height: number;
  draw(pen: Pen, scale: number): void;
}

export type Highlighted = Shown & Pick<Sight, "matches" | "lit">;

interface Entry {
  text: string;
  swatch?: Paint;
}

/** What the bar under the picture says, and what the search box and the inspector say of highlights. */
function legendOf({ colouring, scene, graph }: Shown, theme: Theme): Entry[] {
  const entry = (label: string, n: number | undefined, stroke: string, filled: boolean, share = 0.25) => ({
    text: shorten(label, CAPTION, 400) + (n ? ` ${count(n)}` : ""),
    swatch: { stroke, width: 1.5, fill: filled ? blend(stroke, theme.surface, share) : undefined },
  });
  const { name, numeric, swatches } = colouring;
  const entries: Entry[] = numeric ? [{ text: name }] : [];
  for (const [i, { label, count, color }] of name === "changes" ? [] : swatches.entries()) {
    if (numeric && i < swatches.length - 1) entries.push(entry(label, undefined, color(theme), true, 0.42));
    else if (count) entries.push(entry(label, count, color(theme), true));
  }
  const kinds = CHANGED.flatMap((kind) => {
    const n = scene.changes?.change.count(kind);
    return n ? entry(capitalised(kind), n, theme[kind], name === "changes" && kind !== "removed") : [];
  });
  if (kinds.length) entries.push(...kinds, { text: `since ${scene.changes?.baseline.entry.name}` });
  const problems = graph.all().filter((node) => problemsOf(graph.mark(node)).length).length;
  return problems ? [...entries, entry("Problems", problems, theme.note, false)] : entries;
}

/** Where a picture that is cut to `limit` starts: at its top, unless that would leave out the selection. */
function topOf({ scene, picture, selected }: Shown, limit: number): number {
  const op = [...selected.ops].at(-1);
  const spot = op === undefined ? undefined : scene.locate(picture, op);
  if (!spot || spot.y + spot.height + 2 * MARGIN <= limit) return -MARGIN;
  return Math.min(spot.y - limit / 2, picture.height + MARGIN - limit);
}

/** `panes` has the main one first. With `limit`, only that much of their height is drawn. */
export function sheetOf(
  panes: Highlighted[],
  theme: Theme,
  query = "",
  limit = Number.POSITIVE_INFINITY,
): Sheet {
  const entries = legendOf(panes[0], theme);
  if (panes.some(({ matches }) => matches))
    entries.push({
      text: `Matches of ${shorten(query, CAPTION, 400)}`,
      swatch: { fill: blend(theme.match, theme.canvas, 0.65) },
    });
  const widthOf = ({ text, swatch }: Entry) => measure(text, CAPTION) + (swatch ? 31 : 14);
  const wanted = Math.min(
    MARGIN + entries.reduce((sum, entry) => sum + widthOf(entry), MARGIN),
    LEGEND_WIDTH,
  );

  const top = panes.length > 1 ? LINE + 8 : 0;
  const columns = [...panes].reverse().map((pane) => {
    const own = Math.ceil(pane.picture.width) + 2 * MARGIN + (pane.nodes.length ? LONG_EDGE_ROOM : 0);
    return { pane, own, width: Math.max(own, wanted / panes.length) };
  });
  const width = Math.ceil(columns.reduce((sum, column) => sum + column.width, 0));
  const tallest = Math.ceil(Math.max(...panes.map(({ picture }) => picture.height))) + 2 * MARGIN;
  const bottom = top + Math.min(tallest, limit);
  let [x, y] = [Number.POSITIVE_INFINITY, bottom + 6 - LINE / 2];
  const placed = entries.map((entry) => {
    if (x + widthOf(entry) > width) [x, y] = [MARGIN, y + LINE];
    x += widthOf(entry);
    return { ...entry, x: x - widthOf(entry), y };
  });
  const height = placed.length ? y + LINE / 2 + 6 : bottom;

  const draw = (pen: Pen, scale: number) => {
    pen.box(0, 0, width + 1 / scale, height + 1 / scale, 0, { fill: theme.canvas });
    let left = 0;
    for (const { pane, own, width } of columns) {
      const { scene, picture, nodes, graph } = pane;
      const window = { x: -MARGIN - (width - own) / 2, y: topOf(pane, limit), width, height: bottom - top };
      const sight = { ...pane, flow: scene.flow, selectedNodes: nodes, theme, window, scale };
      [pen.x, pen.y] = [window.x - left, window.y - top];
      paint(pen, sight, picture);
      paintLongEdges(pen, sight, scene, picture);
      pen.x = pen.y = 0;
      if (top && window.y > -MARGIN) pen.box(left, 0, width, top, 0, { fill: theme.canvas });
      if (top)
        pen.text(
          shorten(graph.entry.name, TITLE, width - MARGIN),
          left + width / 2,
          MARGIN,
          TITLE,
          theme.text,
          0.5,
        );
      if (left) pen.box(left, 0, 1, bottom, 0, { fill: theme.border });
      left += width;
    }
    if (!placed.length) return;
    pen.box(0, bottom, width, height - bottom, 0, { fill: theme.surface });
    pen.box(0, bottom, width, 1, 0, { fill: theme.border });
    for (const { text, swatch, x, y } of placed) {
      if (swatch) pen.box(x, y - 6, 12, 12, 3, swatch);
      if (swatch?.stroke === theme.fallback) paintCorner(pen, x, y + 6, 8, theme.fallback);
      pen.text(text, x + (swatch ? 17 : 0), y, CAPTION, swatch ? theme.text : theme.muted);
    }
  };
  return { width, height, draw };
}
