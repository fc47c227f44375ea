/** Paints ops, closed groups and their chips. */

import { ARROW, type Badge, badge, type Face, HEAD, INSET, OVERHANG, ROW_HEIGHT } from "../scene/faces";
import type { Group } from "../scene/group";
import { CARDS, CHIP_GAP, CHIP_HEIGHT, type Frame, type Rect, type Spot } from "../scene/picture";
import { BADGE, CAPTION, type Font, measure, SMALL, shorten, TITLE } from "../scene/text";
import type { Link } from "../schema/change";
import { count } from "../schema/format";
import type { Tint } from "./colouring";
import { oddLayers } from "./overlays";
import type { Paint, Pen } from "./pen";
import { NAMES, type Sight, SMALL_PRINT, type Target } from "./sight";
import { blend } from "./theme";

const LARGE: Font = { size: 20, bold: true };

const REWRITES = new Set<string>(["replaced", "added", "modified"]);
/** A badge that fewer ops than this share is never taken for the rule. */
const LEAST_USUAL = 4;

const usual = new WeakMap<Frame, Set<string>>();

/** The badges that most ops of a frame would have. They are left off, since a corner or a bold outline says as much. */
function usualBadges(frame: Frame): Set<string> {
  if (!usual.has(frame)) {
    const ops = frame.boxes.filter(({ face }) => face.shape === "op");
    const texts = ops.flatMap(({ face }) => [face.left?.text, face.right?.text]);
    const isUsual = (text: string) =>
      texts.filter((each) => each === text).length >= Math.max(LEAST_USUAL, ops.length / 2);
    usual.set(frame, new Set(["fallback", "replaced"].filter(isUsual)));
  }
  return usual.get(frame) as Set<string>;
}

/** Fills the bottom left corner of a box, which tells a fallback from a delegated op without colour. */
export function paintCorner(pen: Pen, x: number, y: number, size: number, fill: string): void {
  pen.move(x, y - size);
  pen.line(x + size, y);
  pen.line(x + size / 2, y);
  pen.bend(x, y, x, y - size / 2);
  pen.finish({ fill });
}

export class BoxPainter {
  private readonly odd = new Map<Group, number[]>();

  constructor(
    readonly pen: Pen,
    readonly sight: Sight,
    readonly targets: Target[],
  ) {}

  paint(spot: Spot, at: Rect): void {
    const { pen, sight } = this;
    const { theme, scale } = sight;
    const { face, child } = spot.box;
    const tint = sight.colouring.tint(child);
    // Under "Changes", a closed group looks as a changed op does, unless its changes are routine.
    const { tone = "quiet", routine } = face.left ?? {};
    const standsOut =
      sight.colouring.name === "changes" && face.shape === "group" && !routine && REWRITES.has(tone);
    const changed = standsOut ? theme[tone as Link["kind"]] : face.link && theme[face.link.kind];
    const color = standsOut ? changed : sight.colouring.swatches[tint.swatch]?.color(theme);
    if (scale < NAMES / 2) {
      const stripe = sight.colouring.swatches[tint.strip?.at(-1)?.[0] ?? -1]?.color(theme);
      const marked = sight.selected?.count(child)
        ? theme.accent
        : sight.matches?.count(child)
          ? theme.match
          : "";
      const fill = marked || changed || color || (stripe ? blend(stripe, theme.border, 0.4) : theme.outline);
      pen.box(
        at.x,
        at.y,
        Math.max(at.width, 1 / (sight.scaleX ?? scale)),
        Math.max(at.height, 1 / scale),
        0,
        { fill },
      );
      this.targets.push({ ...at, kind: typeof child === "number" ? "op" : "toggle", spot });
      return;
    }
    if (face.shape === "label") {
      this.label(spot, at, tint);
      return;
    }
    const radius = face.shape === "pill" && !face.rows.length ? HEAD / 2 : face.round ? 12 : 6;
    const plain = face.shape === "pill" ? blend(theme.outline, theme.surface, 0.18) : theme.surface;
    const paint: Paint = {
      fill: color
        ? blend(color, theme.surface, sight.colouring.numeric ? 0.42 : theme.dark ? 0.18 : 0.11)
        : plain,
      stroke: spot.box.key === sight.hover ? theme.text : changed || color || theme.outline,
      width: changed ? 1.8 : 1.1,
      dashed: face.link?.evidence === "structure" && face.link.kind !== "added",
    };
    if (typeof child !== "number" && child.layers.length) this.cards(at, radius, paint);
    this.rings(spot, at, radius);
    pen.box(at.x, at.y, at.width, at.height, radius, paint);
    this.targets.push({ ...at, kind: typeof child === "number" ? "op" : "toggle", spot });
    if (face.shape === "group") this.strip(at, tint);
    if (scale < NAMES) return;
    if (face.right?.tone === "fallback" && face.shape === "op")
      paintCorner(pen, at.x, at.y + at.height, 11, theme.fallback);
    if (scale < SMALL_PRINT) {
      const font = measure(face.title, LARGE) <= at.width - 8 ? LARGE : TITLE;
      pen.text(face.title, at.x + at.width / 2, at.y + HEAD / 2, font, theme.text, 0.5);
    } else {
      this.words(spot, at, tint);
      this.rows(spot, at, color ? blend(color, theme.surface, 0.45) : theme.border);
    }
    this.badges(spot, at);
    this.chips(spot, at);
  }

  /** A chain of views reads as a part of its edge, and has an outline only if torch rewrote one of them. */
  private label(spot: Spot, at: Rect, tint: Tint): void {
    const { theme, colouring, scale, hover } = this.sight;
    const { face, key } = spot.box;
    const color = colouring.swatches[tint.strip?.[0]?.[0] ?? tint.swatch]?.color(theme) ?? theme.outline;
    this.rings(spot, at, 4);
    this.pen.box(at.x, at.y, at.width, at.height, 4, {
      fill: blend(color, theme.canvas, colouring.numeric ? 0.3 : 0.08),
      stroke: face.link && theme[face.link.kind],
    });
    this.targets.push({ ...at, kind: "toggle", spot });
    if (scale < SMALL_PRINT) return;
    const ink = key === hover ? theme.text : theme.muted;
    this.pen.text(face.title, at.x + at.width / 2, at.y + at.height / 2, SMALL, ink, 0.5);
    this.chips(spot, at);
  }

  cards(at: Rect, radius: number, { fill }: Paint): void {
    for (const offset of [CARDS, CARDS / 2]) {
      const paint = { fill, stroke: blend(this.sight.theme.outline, this.sight.theme.canvas, 0.75) };
      this.pen.box(at.x + offset, at.y + offset, at.width, at.height, radius, paint);
    }
  }

  /** Selection, search matches and the keyboard's cursor. */
  rings({ box }: Spot, at: Rect, radius: number): void {
    const { theme, selected, matches, cursor } = this.sight;
    const ring = (gap: number, paint: Paint) =>
      this.pen.box(at.x - gap, at.y - gap, at.width + 2 * gap, at.height + 2 * gap, radius + gap, paint);
    if (!box.frame && matches?.count(box.child)) ring(4, { fill: blend(theme.match, theme.canvas, 0.65) });
    if (!box.frame && selected?.count(box.child)) ring(3.5, { stroke: theme.accent, width: 2 });
    else if (box.key === cursor) ring(3.5, { stroke: theme.accent, width: 2, dashed: true });
  }

  arrow(x: number, y: number, open: boolean): void {
    const { pen } = this;
    pen.move(x, y - (open ? 2.5 : 4));
    pen.line(x + (open ? 8 : 6), y - (open ? 2.5 : 0));
    pen.line(x + (open ? 4 : 0), y + (open ? 3.5 : 4));
    pen.finish({ fill: this.sight.theme.text });
  }

  private words({ box }: Spot, at: Rect, tint: Tint): void {
    const { pen } = this;
    const { theme, matches } = this.sight;
    const { face, child } = box;
    const y = at.y + HEAD / 2;
    if (face.shape === "pill") {
      pen.text(face.title, at.x + at.width / 2, y, TITLE, theme.text, 0.5);
      return;
    }
    const indent = INSET + (face.shape === "group" ? ARROW : 0);
    if (face.shape === "group") this.arrow(at.x + INSET, y, false);
    pen.text(face.title, at.x + indent, y, TITLE, theme.text);
    const found = typeof child === "number" ? 0 : matches?.count(child);
    const text = found ? count(found, "match", "matches") : tint.text;
    const room = at.width - indent - measure(face.title, TITLE) - INSET - 4;
    const font = text && measure(text, CAPTION) > room ? SMALL : CAPTION;
    const brief = text && !found && measure(text, font) > room ? tint.brief : undefined;
    const caption = text ? shorten(brief ?? text, font, room) : face.caption;
    pen.text(caption, at.x + at.width - INSET, y, font, text ? theme.text : theme.muted, 1);
  }

  private rows(spot: Spot, at: Rect, rule: string): void {
    const { pen } = this;
    const { theme, selectedNodes, flow } = this.sight;
    const { face, child } = spot.box;
    // A group has its strip in place of the rule.
    const below = face.shape === "group" ? 5 : 0;
    if (face.rows.length && !below) pen.box(at.x + 0.5, at.y + HEAD - 1, at.width - 1, 1, 0, { fill: rule });
    face.rows.forEach((row, i) => {
      const y = at.y + HEAD + below + i * ROW_HEIGHT;
      const own = row.nodes[0] === flow.nodes[child as number];
      const color =
        !own && selectedNodes?.some((node) => row.nodes.includes(node)) ? theme.accent : theme.muted;
      pen.text(row.name, at.x + INSET, y + ROW_HEIGHT / 2, SMALL, color);
      pen.text(row.text, at.x + at.width - INSET, y + ROW_HEIGHT / 2, SMALL, color, 1);
      // Only the name is a link to the weight. A click elsewhere on the box means the op.
      const width = Math.min(measure(row.name, SMALL), at.width / 2 - INSET - 6);
      this.targets.push({
        x: at.x + INSET,
        y,
        width,
        height: ROW_HEIGHT,
        kind: "row",
        spot,
        value: row.nodes[0],
      });
    });
  }

  private strip(at: Rect, { strip }: Tint): void {
    const { theme, colouring } = this.sight;
    const [x, y, width] = [at.x + INSET, at.y + HEAD - 2, at.width - 2 * INSET];
    this.pen.box(x, y, width, 4, 2, { fill: blend(theme.border, theme.surface, 0.6) });
    // One op in a thousand must still be seen.
    const parts = (strip ?? []).map(([swatch, share]) => [swatch, Math.max(share * width, 4)]);
    const squeeze = Math.min(1, width / parts.reduce((sum, [, part]) => sum + part, 0));
    let left = x;
    for (const [swatch, part] of parts) {
      this.pen.box(left, y, part * squeeze, 4, 2, { fill: colouring.swatches[swatch].color(theme) });
      left += part * squeeze;
    }
  }

  oddLayers(group: Group): number[] {
    if (!this.odd.has(group)) this.odd.set(group, oddLayers(group, this.sight.colouring));
    return this.odd.get(group) as number[];
  }

  badges(spot: Spot, at: Rect): void {
    const { face, child, frame } = spot.box;
    const shown: Pick<Face, "left" | "right"> = frame ? (frame.badges ?? {}) : face;
    let { left } = shown;
    const odd = typeof child === "number" ? [] : this.oddLayers(child);
    if (odd.length) {
      const name = odd.length > 1 ? count(odd.length, "layer") : (child as Group).layers[odd[0]].title;
      left = badge(`${name} stand${odd.length > 1 ? "" : "s"} out`, "note");
      const next = odd.find((layer) => layer > (frame?.layer ?? -1)) ?? odd[0];
      this.targets.push({
        x: at.x - OVERHANG,
        y: at.y - 9,
        width: left.width,
        height: 15,
        kind: "page",
        spot,
        value: next,
      });
    }
    const isException = (each?: Badge): each is Badge =>
      !!each && !(face.shape === "op" && usualBadges(spot.siblings).has(each.text));
    if (isException(left)) this.badge(spot, left, at.x - OVERHANG, at.y);
    if (isException(shown.right))
      this.badge(spot, shown.right, at.x + at.width + OVERHANG - shown.right.width, at.y);
  }

  private badge(spot: Spot, { text, tone, width, node, routine }: Badge, x: number, y: number): void {
    const { theme, scale, colouring } = this.sight;
    const color = tone === "quiet" ? theme.muted : theme[tone];
    // Under "Changes", delegation gives way to what was changed.
    const quiet =
      tone === "quiet" ||
      routine ||
      (/^(changes|fate)$/.test(colouring.name) && /fallback|partial|delegated/.test(tone));
    this.pen.box(
      x,
      y - 9,
      width,
      15,
      7.5,
      quiet ? { fill: theme.surface, stroke: theme.outline } : { fill: color },
    );
    if (scale >= SMALL_PRINT)
      this.pen.text(text, x + width / 2, y - 1.5, BADGE, quiet ? color : theme.onBadge, 0.5);
    if (node !== undefined)
      this.targets.push({ x, y: y - 9, width, height: 15, kind: "badge", spot, value: node });
  }

  private loop(x: number, y: number): void {
    const { pen } = this;
    const color = this.sight.theme.modified;
    pen.move(x, y + 7);
    pen.bend(x + 22, y + 9, x + 22, y + 1);
    pen.bend(x + 22, y - 6, x + 6, y - 5);
    pen.finish({ stroke: color, width: 1.25, dashed: true });
    pen.move(x, y - 5);
    pen.line(x + 7, y - 8.8);
    pen.line(x + 7, y - 1.2);
    pen.finish({ fill: color });
  }

  private chips(spot: Spot, at: Rect): void {
    const { pen } = this;
    const { theme, scale, selected } = this.sight;
    const { chips, child } = spot.box;
    const y = at.y + Math.min(HEAD / 2 + 2, at.height / 2 + 2);
    let x = at.x + at.width + (typeof child !== "number" && child.layers.length ? CARDS : 0);
    for (const chip of chips) {
      if (chip.kind === "loop") {
        this.loop(x, y - 2);
        x += CHIP_GAP + chip.width;
        continue;
      }
      const ghost = chip.kind === "ghost";
      const color = ghost ? theme.replaced : selected?.count(child) ? theme.accent : theme.edge;
      pen.move(x + 2, y);
      pen.line(x + CHIP_GAP - 1, y);
      pen.finish({ stroke: color, width: 1.1, dashed: ghost });
      if (!ghost) {
        const [tip, back] = chip.kind === "in" ? [x + 1, x + 7] : [x + CHIP_GAP, x + CHIP_GAP - 6];
        pen.move(tip, y);
        pen.line(back, y - 3.2);
        pen.line(back, y + 3.2);
        pen.finish({ fill: color });
      }
      x += CHIP_GAP;
      const place = { x, y: y - CHIP_HEIGHT / 2, width: chip.width, height: CHIP_HEIGHT };
      const paint = { fill: theme.canvas, stroke: ghost ? theme.outline : color, dashed: true };
      pen.box(x, place.y, chip.width, CHIP_HEIGHT, ghost ? 5 : CHIP_HEIGHT / 2, paint);
      if (scale >= SMALL_PRINT) pen.text(chip.text, x + 8, y, SMALL, theme.muted);
      if (ghost) pen.box(x + 7, y, chip.width - 14, 0.8, 0, { fill: theme.muted });
      this.targets.push({ ...place, kind: "chip", spot, chip });
      x += chip.width;
    }
  }
}
