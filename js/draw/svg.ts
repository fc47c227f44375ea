/** The painter's strokes as SVG. It needs no DOM, so Python runs it too. */

import { FONT, type Font } from "../scene/text";
import { BASELINE, type Paint, type Pen } from "./pen";
import type { Sheet } from "./sheet";

const short = (n: number) => Math.round(n * 10) / 10;

/** XML allows no control characters, not even as references. */
function escaped(text: string): string {
  return text
    .replace(/[&<>"]/g, (letter) => `&#${letter.charCodeAt(0)};`)
    .replace(/[\p{Cc}\p{Cs}\uFFFE\uFFFF]/gu, "\uFFFD");
}

class SvgPen implements Pen {
  alpha = 1;
  x = 0;
  y = 0;
  readonly parts: string[] = [];
  private path = "";

  move(x: number, y: number): void {
    this.path += `M${short(x - this.x)} ${short(y - this.y)}`;
  }

  line(x: number, y: number): void {
    this.path += `L${short(x - this.x)} ${short(y - this.y)}`;
  }

  bend(cx: number, cy: number, x: number, y: number): void {
    this.path += `Q${short(cx - this.x)} ${short(cy - this.y)} ${short(x - this.x)} ${short(y - this.y)}`;
  }

  finish(style: Paint): void {
    if (this.path) this.parts.push(`<path d="${this.path}"${this.styled(style)}/>`);
    this.path = "";
  }

  box(x: number, y: number, width: number, height: number, radius: number, style: Paint): void {
    const place = `x="${short(x - this.x)}" y="${short(y - this.y)}" width="${short(width)}" height="${short(height)}"`;
    this.parts.push(`<rect ${place} rx="${radius}"${this.styled(style)}/>`);
  }

  text(text: string, x: number, y: number, font: Font, fill: string, align = 0): void {
    const anchor = align ? ` text-anchor="${align < 1 ? "middle" : "end"}"` : "";
    const type = `font-size="${font.size}"${font.bold ? ' font-weight="bold"' : ""}${anchor}`;
    if (text)
      this.parts.push(
        `<text x="${short(x - this.x)}" y="${short(y - this.y + font.size * BASELINE)}" ${type}${this.styled({ fill })}>${escaped(text)}</text>`,
      );
  }

  private styled({ fill = "none", stroke, width = 1, dashed }: Paint): string {
    const line = stroke
      ? ` stroke="${stroke}" stroke-width="${width}"${dashed ? ' stroke-dasharray="4 3"' : ""}`
      : "";
    return ` fill="${fill}"${line}${this.alpha < 1 ? ` opacity="${this.alpha}"` : ""}`;
  }
}

export function toSvg({ width, height, draw }: Sheet): string {
  const pen = new SvgPen();
  draw(pen, 1);
  const size = `width="${width}" height="${height}" viewBox="0 0 ${width} ${height}"`;
  return `<svg xmlns="http://www.w3.org/2000/svg" ${size} font-family="${escaped(FONT)}">\n${pen.parts.join("\n")}\n</svg>\n`;
}
