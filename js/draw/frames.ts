/** Paints an open group's frame: its header, and a stack's controls. */

import { ARROW, HEAD, INSET } from "../scene/faces";
import type { Group } from "../scene/group";
import { type Frame, PAGER_WIDTH, type Rect, SPREAD_WIDTH, type Spot } from "../scene/picture";
import { CAPTION, type Font, measure, SMALL, shorten, TITLE } from "../scene/text";
import type { BoxPainter } from "./boxes";
import { SMALL_PRINT } from "./sight";
import { blend } from "./theme";

export function paintFrame(painter: BoxPainter, spot: Spot, at: Rect, depth: number): void {
  const { pen, sight, targets } = painter;
  const { theme } = sight;
  const { group, layer } = spot.box.frame as Frame;
  const partition = group.kind === "partition";
  const fill = partition
    ? blend(theme.delegated, theme.canvas, 0.05)
    : depth % 2
      ? theme.dark
        ? theme.canvas
        : theme.surface
      : theme.raised;
  const stroke =
    spot.box.key === sight.hover
      ? theme.muted
      : partition
        ? theme.delegated
        : blend(theme.outline, theme.canvas, 0.75);
  if (layer !== undefined && sight.scale > 0.1) painter.cards(at, 9, { fill });
  painter.rings(spot, at, 9);
  // A frame may be millions of units tall, and only the part near the window is seen.
  const top = Math.max(at.y, sight.window.y - 40);
  const bottom = Math.min(at.y + at.height, sight.window.y + sight.window.height + 40);
  pen.box(at.x, top, at.width, Math.max(bottom - top, 0), 9, {
    fill,
    stroke,
    dashed: group.kind === "section",
  });
  targets.push({ ...at, kind: "frame", spot }, { ...at, height: HEAD, kind: "toggle", spot });
}

/** The header is painted after the contents, so that a name made large lies over them. */
export function paintHeader(painter: BoxPainter, spot: Spot, at: Rect): void {
  const { pen, sight } = painter;
  const { theme, scale } = sight;
  const { face } = spot.box;
  const frame = spot.box.frame as Frame;
  const { group, layer } = frame;
  const y = at.y + HEAD / 2 + 1;
  if (scale < SMALL_PRINT) {
    const font: Font = { size: Math.round(11 / scale), bold: true };
    const roomy = !sight.scaleX && at.height * scale > 90 && measure(face.title, font) < at.width;
    if (roomy && (scale > 0.2 || !spot.parent || group.parent?.layers.length)) {
      pen.text(face.title, at.x + 5 / scale, at.y + 9 / scale, font, theme.muted);
    }
    return;
  }
  painter.arrow(at.x + INSET, y, true);
  pen.text(face.title, at.x + INSET + ARROW, y, TITLE, theme.text);

  const controls = layer !== undefined ? PAGER_WIDTH + SPREAD_WIDTH : group.layers.length ? SPREAD_WIDTH : 0;
  const type = shorten(
    layer === undefined ? group.type : group.type || group.layers[layer].title,
    CAPTION,
    170,
  );
  let x = INSET + ARROW + measure(face.title, TITLE) + 10;
  // The class goes in the first gap between the lines that come in, if it fits in any.
  for (const port of [...frame.ins.values()].sort((a, b) => a - b)) {
    if (port < x + measure(type, CAPTION) + 6) x = Math.max(x, port + 8);
  }
  if (x + measure(type, CAPTION) < at.width - controls - 6) pen.text(type, at.x + x, y, CAPTION, theme.muted);
  painter.badges(spot, at);
  if (group.layers.length)
    paintSpreadButton(painter, spot, at.x + at.width - SPREAD_WIDTH - 2, y, layer === undefined);
  if (layer === undefined) return;
  paintPager(painter, spot, at.x + at.width - controls + 6, y, group, layer);
  paintLayers(painter, spot, at, group, layer);
}

function paintSpreadButton(
  { pen, sight, targets }: BoxPainter,
  spot: Spot,
  x: number,
  y: number,
  spread: boolean,
): void {
  pen.box(x, y - 10, 20, 20, 10, { fill: sight.theme.surface, stroke: sight.theme.outline });
  for (const side of [-1, 1]) {
    const [outer, tip] = spread ? [5.5, 2] : [2, 5.5];
    pen.move(x + 6.5, y + side * outer);
    pen.line(x + 10, y + side * tip);
    pen.line(x + 13.5, y + side * outer);
  }
  pen.finish({ stroke: sight.theme.text, width: 1.2 });
  targets.push({ x, y: y - 10, width: 20, height: 20, kind: "spread", spot });
}

function paintPager(
  { pen, sight, targets }: BoxPainter,
  spot: Spot,
  x: number,
  y: number,
  stack: Group,
  layer: number,
): void {
  const { theme } = sight;
  const width = PAGER_WIDTH - 14;
  const count = stack.layers.length;
  pen.box(x, y - 10, width, 20, 10, { fill: theme.surface, stroke: theme.outline });
  pen.text(shorten(`${layer + 1} of ${count}`, SMALL, width - 36), x + width / 2, y, SMALL, theme.text, 0.5);
  for (const side of [-1, 1]) {
    const tip = x + width / 2 + side * (width / 2 - 10);
    pen.move(tip - side * 3.5, y - 3.5);
    pen.line(tip, y);
    pen.line(tip - side * 3.5, y + 3.5);
    pen.finish({ stroke: theme.text, width: 1.2 });
    const left = side < 0 ? x : x + width / 2;
    targets.push({
      x: left,
      y: y - 10,
      width: width / 2,
      height: 20,
      kind: "page",
      spot,
      value: (layer + side + count) % count,
    });
  }
}

/** A mark for each layer down the right side, so that what a hidden one holds still shows. */
function paintLayers(painter: BoxPainter, spot: Spot, at: Rect, stack: Group, shown: number): void {
  const { pen, sight, targets } = painter;
  const { theme, colouring, matches, selected } = sight;
  const count = stack.layers.length;
  const step = Math.min(14, (at.height - HEAD - 20) / count);
  const [x, top] = [at.x + at.width - 19, at.y + HEAD + 8];
  const odd = new Set(painter.oddLayers(stack));
  const amounts = colouring.numeric
    ? stack.layers.map((layer) => Math.abs(colouring.tint(layer).amount ?? 0))
    : [];
  const most = amounts.reduce((a, b) => (Number.isFinite(b) ? Math.max(a, b) : a), 0);
  const height = Math.max(step > 4 ? step - 1.5 : step, 1);
  for (let i = 0, last = Number.NEGATIVE_INFINITY; i < count; i++) {
    const layer = stack.layers[i];
    const marked = odd.has(i)
      ? theme.note
      : selected?.count(layer)
        ? theme.accent
        : matches?.count(layer)
          ? theme.match
          : layer.differences.length && !stack.differences.length
            ? theme.unknown
            : "";
    const y = top + i * step;
    if (!marked && y - last < 1) continue;
    last = y;
    const width = most ? 2 + 8 * Math.min(amounts[i] / most || 0, 1) : 10;
    const swatch = colouring.numeric ? colouring.swatches[colouring.tint(layer).swatch] : undefined;
    pen.box(x + 10 - width, y, width, marked ? Math.max(height, 2) : height, 0, {
      fill: marked || swatch?.color(theme) || blend(theme.outline, theme.raised, 0.55),
    });
    targets.push({ x: x - 4, y, width: 18, height: Math.max(step, 1), kind: "page", spot, value: i });
  }
  pen.box(x - 2, top + shown * step - 1, 14, height + 2, 2, { stroke: theme.text, width: 1.2 });
}
