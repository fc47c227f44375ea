/** The few strokes that the painter needs. A canvas and an SVG each provide them. */

import { FONT, type Font, measure } from "../scene/text";

export interface Paint {
  fill?: string;
  stroke?: string;
  width?: number;
  dashed?: boolean;
}

export interface Pen {
  alpha: number;
  /** The point of the picture that is at the top left corner of the paper. */
  x: number;
  y: number;
  move(x: number, y: number): void;
  line(x: number, y: number): void;
  bend(cx: number, cy: number, x: number, y: number): void;
  /** Draws the path so far, and starts a new one. */
  finish(paint: Paint): void;
  box(x: number, y: number, width: number, height: number, radius: number, paint: Paint): void;
  /** `y` is the middle of the letters. `align` is 0 for left, 0.5 for centre and 1 for right. */
  text(text: string, x: number, y: number, font: Font, color: string, align?: number): void;
}

export const BASELINE = 0.35;
const DASH = [4, 3];

export class CanvasPen implements Pen {
  private font?: Font;
  private dashed = false;

  /** Coordinates are moved by hand: a canvas keeps its transform in single precision. */
  constructor(
    private readonly context: CanvasRenderingContext2D,
    public x: number,
    public y: number,
  ) {
    context.beginPath();
    context.setLineDash([]);
    context.globalAlpha = 1;
    context.lineCap = context.lineJoin = "round";
  }

  get alpha(): number {
    return this.context.globalAlpha;
  }

  set alpha(value: number) {
    this.context.globalAlpha = value;
  }

  move(x: number, y: number): void {
    this.context.moveTo(x - this.x, y - this.y);
  }

  line(x: number, y: number): void {
    this.context.lineTo(x - this.x, y - this.y);
  }

  bend(cx: number, cy: number, x: number, y: number): void {
    this.context.quadraticCurveTo(cx - this.x, cy - this.y, x - this.x, y - this.y);
  }

  finish({ fill, stroke, width = 1, dashed = false }: Paint): void {
    const { context } = this;
    if (fill) {
      context.fillStyle = fill;
      context.fill();
    }
    if (stroke) {
      if (dashed !== this.dashed) context.setLineDash(dashed ? DASH : []);
      this.dashed = dashed;
      context.strokeStyle = stroke;
      context.lineWidth = width;
      context.stroke();
    }
    context.beginPath();
  }

  box(x: number, y: number, width: number, height: number, radius: number, paint: Paint): void {
    if (radius) this.context.roundRect(x - this.x, y - this.y, width, height, radius);
    else this.context.rect(x - this.x, y - this.y, width, height);
    this.finish(paint);
  }

  text(text: string, x: number, y: number, font: Font, color: string, align = 0): void {
    if (!text) return;
    const { context } = this;
    if (font !== this.font) context.font = `${font.bold ? "bold " : ""}${font.size}px ${FONT}`;
    this.font = font;
    context.fillStyle = color;
    const width = measure(text, font);
    context.fillText(text, x - width * align - this.x, y + font.size * BASELINE - this.y, width + 2);
  }
}
