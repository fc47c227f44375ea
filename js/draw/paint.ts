/** Paints the part of a picture that is in the window. The cost follows the window alone. */

import { firstWhere } from "../layout/problem";
import { farUsers } from "../scene/chips";
import { type Frame, type Rect, type Spot, spotOf } from "../scene/picture";
import type { Scene } from "../scene/scene";
import { SMALL } from "../scene/text";
import { BoxPainter } from "./boxes";
import { paintEdges } from "./edges";
import { paintFrame, paintHeader } from "./frames";
import type { Pen } from "./pen";
import { FAINT, type Sight, SMALL_PRINT, type Target } from "./sight";

/** A frame that is fewer pixels tall than this is painted as a block. */
const LEAST_FRAME = 14;
/** Far out, rows and boxes are skipped so that those painted are this many pixels apart. */
const LEAST_PITCH = 2;
const MARGIN = 420;

export function paint(pen: Pen, sight: Sight, picture: Frame): Target[] {
  const painter = new BoxPainter(pen, sight, []);
  paintContents(painter, picture, undefined, 0);
  pen.alpha = 1;
  return painter.targets;
}

function paintContents(painter: BoxPainter, frame: Frame, parent: Spot | undefined, depth: number): void {
  const { pen, sight } = painter;
  const { window, scale, motion } = sight;
  const { rowTop, firstBox, boxes, x } = frame.layout;
  const [left, top] = [(parent?.x ?? 0) + frame.left, (parent?.y ?? 0) + frame.top];
  const rows = rowTop.length - 1;
  const first = firstWhere(0, rows, (r) => r === rows - 1 || top + rowTop[r + 1] > window.y - 12);
  const end = firstWhere(first, rows, (r) => r > 0 && top + rowTop[r] > window.y + window.height + 12);

  const spots: Spot[] = [];
  for (
    let r = first;
    r < end;
    r = firstWhere(
      r + 1,
      end,
      (next) =>
        (rowTop[next] - rowTop[r]) * scale >= LEAST_PITCH ||
        (rowTop[next + 1] - rowTop[next]) * scale >= LEAST_PITCH,
    )
  ) {
    const half = (i: number) => (frame.boxes[boxes[i]]?.width ?? 0) / 2;
    let i = firstWhere(firstBox[r], firstBox[r + 1], (k) => left + x[boxes[k]] + half(k) > window.x - MARGIN);
    while (i < firstBox[r + 1] && left + x[boxes[i]] - half(i) < window.x + window.width + 12) {
      if (boxes[i] < frame.boxes.length) spots.push(spotOf(frame, boxes[i], parent));
      const next = x[boxes[i]] + (2 * LEAST_PITCH) / (sight.scaleX ?? scale);
      i = firstWhere(i + 1, firstBox[r + 1], (k) => x[boxes[k]] + half(k) >= next);
    }
  }

  const opened = spots.filter((spot) => spot.box.frame && spot.height * scale >= LEAST_FRAME);
  for (const spot of opened) paintFrame(painter, spot, place(painter, spot), depth);
  pen.alpha = motion ? motion.done ** 3 : 1;
  if (scale > 0.06 && !sight.scaleX)
    paintEdges(pen, sight, frame, parent?.x ?? 0, parent?.y ?? 0, first, end);
  for (const spot of spots) {
    if (spot.box.frame && spot.height * scale >= LEAST_FRAME) {
      paintContents(painter, spot.box.frame, spot, depth + 1);
      paintHeader(painter, spot, place(painter, spot));
      continue;
    }
    const at = place(painter, spot);
    painter.paint(spot, at);
    for (const net of scale >= SMALL_PRINT ? (frame.netsOf[spot.index] ?? []) : []) {
      const { label, offset } = frame.nets[net];
      const below = typeof spot.box.child !== "number" && spot.box.child.layers.length ? 15 : 11;
      pen.text(label, at.x + at.width / 2 + offset + 7, at.y + at.height + below, SMALL, sight.theme.muted);
    }
  }
}

/** Where a box is just now, on its way from where it was. Also sets how faint it is. */
function place({ pen, sight }: BoxPainter, spot: Spot): Rect {
  const { motion, lit } = sight;
  const { x, y, width, height, box } = spot;
  const from = motion?.from.get(box.key);
  pen.alpha =
    (lit && !box.frame && !lit.count(box.child) ? FAINT : 1) * (motion && !from ? motion.done ** 2 : 1);
  if (!motion || !from) return { x, y, width, height };
  const between = (a: number, b: number) => a + (b - a) * motion.done;
  return {
    x: between(from.x, x),
    y: between(from.y, y),
    width: between(from.width, width),
    height: between(from.height, height),
  };
}

/** The edges that chips stand for, in full, for the selected ops. Returns how many there are. */
export function paintLongEdges(pen: Pen, sight: Sight, scene: Scene, picture: Frame): number {
  const { flow, theme } = sight;
  const pairs = new Map<string, [Spot, Spot]>();
  for (const op of [...(sight.selected?.ops ?? [])].slice(0, 20)) {
    const here = scene.locate(picture, op);
    for (const { kind, values } of here?.box.child === op ? here.box.chips : []) {
      const others = kind === "in" ? values.map((value) => flow.source(value)) : farUsers(flow, op, values);
      for (const other of others.slice(0, 300)) {
        const there = other < 0 ? undefined : scene.locate(picture, other);
        if (here && there) pairs.set(`${op} ${there.box.key}`, kind === "in" ? [there, here] : [here, there]);
      }
    }
  }
  for (const [from, to] of pairs.values()) {
    const [x1, y1] = [from.x + from.width, from.y + 3];
    const [x2, y2] = [to.x + to.width, to.y + 3];
    const beyond = (spot: Spot) =>
      spot.x + spot.box.chips.reduce((sum, chip) => sum + chip.width + 18, spot.width);
    const side = Math.max(beyond(from), beyond(to)) + 28;
    const turn = Math.sign(y2 - y1) * Math.min(14, Math.abs(y2 - y1) / 2);
    pen.move(x1, y1);
    pen.line(side - 14, y1);
    pen.bend(side, y1, side, y1 + turn);
    pen.line(side, y2 - turn);
    pen.bend(side, y2, side - 14, y2);
    pen.line(x2 + 6, y2);
    pen.finish({ stroke: theme.accent, width: Math.max(1.5, 1 / sight.scale) });
    pen.move(x2, y2);
    pen.line(x2 + 8, y2 - 4);
    pen.line(x2 + 8, y2 + 4);
    pen.finish({ fill: theme.accent });
  }
  return pairs.size;
}
