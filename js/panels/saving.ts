/** Saves the current view as a file, from the browser. */

import { paint } from "../draw/paint";
import { CanvasPen } from "../draw/pen";
import { type Looks, toSvg, wholeOf } from "../draw/svg";
import type { Shown } from "../state/pane";
import type { Store } from "../state/store";

declare const PAGE: string;

/** Browsers refuse canvases much larger than this. */
const MOST_PIXELS = 16_000_000;
const LONGEST_SIDE = 16_000;

export type Format = "svg" | "png" | "html";

/** `source` is the text of the function that holds this whole viewer. */
export async function saveView(store: Store, format: Format, source: string): Promise<void> {
  const shown = store.main.shown.peek();
  if (!shown) return;
  const { scene, colouring, selected, picture, graph } = shown;
  const looks = { flow: scene.flow, colouring, selected, theme: store.theme.peek() };
  const content =
    format === "svg"
      ? toSvg(picture, looks)
      : await (format === "png" ? toPng(shown, looks) : toPage(store, source));
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob([content]));
  link.download = `${graph.entry.name.replace(/[^\p{L}\p{N}._-]+/gu, "_")}.${format}`;
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 10_000);
}

function toPng({ picture }: Shown, looks: Looks): Promise<Blob> {
  const window = wholeOf(picture);
  const scale = Math.min(
    2,
    Math.sqrt(MOST_PIXELS / window.width / window.height),
    LONGEST_SIDE / Math.max(window.width, window.height),
  );
  const canvas = document.createElement("canvas");
  canvas.width = Math.ceil(window.width * scale);
  canvas.height = Math.ceil(window.height * scale);
  const context = canvas.getContext("2d") as CanvasRenderingContext2D;
  context.scale(scale, scale);
  const pen = new CanvasPen(context, window.x, window.y);
  pen.box(window.x, window.y, window.width + 1 / scale, window.height + 1 / scale, 0, {
    fill: looks.theme.canvas,
  });
  paint(pen, { ...looks, window, scale }, picture);
  return new Promise((resolve) => canvas.toBlob((blob) => resolve(blob as Blob)));
}

function toPage(store: Store, source: string): string {
  const { manifest, chunk } = store.document.archive;
  const { stage, selected } = store.view.peek();
  const keys = new Set([
    manifest.outline,
    ...manifest.changes.map((change) => change.chunk),
    ...manifest.graphs.flatMap((g) => [
      g.structure,
      g.details,
      g.summary,
      ...g.overlays.map((overlay) => overlay.chunk),
    ]),
  ]);
  const chunks: string[] = [];
  for (const key of keys) {
    const bytes = key && /^\w+$/.test(key) && (chunk(key) as Uint8Array | undefined);
    const text = bytes && btoa(Array.from(bytes, (byte) => String.fromCharCode(byte)).join(""));
    if (text) chunks.push(`<script type="text/plain" id="chunk-${key}">${text}</script>`);
  }
  const embedded = (record: unknown) => JSON.stringify(record).replaceAll("<", "\\u003c");
  const { name } = manifest.graphs[stage];
  const fields: Record<string, string> = {
    // A hash would need `crypto.subtle`, which a server without HTTPS does not have.
    allowed: "'unsafe-inline'",
    title: name.replace(/[&<]/g, (letter) => `&#${letter.charCodeAt(0)};`),
    manifest: embedded(manifest),
    options: embedded({ stage: name, selected, fragment: store.fragment }),
    chunks: chunks.join("\n"),
    script: `const bundle=${source};bundle().page(bundle);`,
  };
  return PAGE.replace(/\{(\w+)\}/g, (_, field) => fields[field]);
}
