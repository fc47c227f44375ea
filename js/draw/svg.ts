/** The painter's strokes as SVG. It needs no DOM, so Python runs it too. */

import type { Frame } from "../scene/picture";
import { FONT, type Font } from "../scene/text";
import { paint } from "./paint";
import { BASELINE, type Paint, type Pen } from "./pen";
import type { Sight } from "./sight";

const MARGIN = 20;

const short = (n: number) => Math.round(n * 10) / 10;

/** XML allows no control characters, not even as references. */
function escaped(text: string): string {
  return text
    .replace(/[&<>"]/g, (letter) => `&#${letter.charCodeAt(0)};`)
    .replace(/[\p{Cc}\p{Cs}\uFFFE\uFFFF]/gu, "\uFFFD");
}

class SvgPen implements Pen {
  alpha = 1;
  readonly parts: string[] = [];
  private path = "";

  move(x: number, y: number): void {
    this.path += `M${short(x)} ${short(y)}`;
  }

  line(x: number, y: number): void {
    this.path += `L${short(x)} ${short(y)}`;
  }

  bend(cx: number, cy: number, x: number, y: number): void {
    this.path += `Q${short(cx)} ${short(cy)} ${short(x)} ${short(y)}`;
  }

  finish(style: Paint): void {
    if (this.path) this.parts.push(`<path d="${this.path}"${this.styled(style)}/>`);
    this.path = "";
  }

  box(x: number, y: number, width: number, height: number, radius: number, style: Paint): void {
    const place = `x="${short(x)}" y="${short(y)}" width="${short(width)}" height="${short(height)}"`;
    this.parts.push(`<rect ${place} rx="${radius}"${this.styled(style)}/>`);
  }

  text(text: string, x: number, y: number, font: Font, fill: string, align = 0): void {
    const anchor = align ? ` text-anchor="${align < 1 ? "middle" : "end"}"` : "";
    const type = `font-size="${font.size}"${font.bold ? ' font-weight="bold"' : ""}${anchor}`;
    if (text)
      this.parts.push(
        `<text x="${short(x)}" y="${short(y + font.size * BASELINE)}" ${type}${this.styled({ fill })}>${escaped(text)}</text>`,
      );
  }

  private styled({ fill = "none", stroke, width = 1, dashed }: Paint): string {
    const line = stroke
      ? ` stroke="${stroke}" stroke-width="${width}"${dashed ? ' stroke-dasharray="4 3"' : ""}`
      : "";
    return ` fill="${fill}"${line}${this.alpha < 1 ? ` opacity="${this.alpha}"` : ""}`;
  }
}

export type Looks = Omit<Sight, "window" | "scale">;

export function wholeOf(picture: Frame): Sight["window"] {
  return {
    x: -MARGIN,
    y: -MARGIN,
    width: Math.ceil(picture.width) + 2 * MARGIN,
    height: Math.ceil(picture.height) + 2 * MARGIN,
  };
}

/** All of a picture, or with `limit` as much of its top as that many units. */
export function toSvg(picture: Frame, looks: Looks, limit = Number.POSITIVE_INFINITY): string {
  const whole = wholeOf(picture);
  const window = { ...whole, height: Math.min(whole.height, limit) };
  const pen = new SvgPen();
  pen.box(window.x, window.y, window.width, window.height, 0, { fill: looks.theme.canvas });
  paint(pen, { ...looks, window, scale: 1 }, picture);
  const size = `width="${window.width}" height="${window.height}" viewBox="${window.x} ${window.y} ${window.width} ${window.height}"`;
  return `<svg xmlns="http://www.w3.org/2000/svg" ${size} font-family="${escaped(FONT)}">\n${pen.parts.join("\n")}\n</svg>\n`;
}
