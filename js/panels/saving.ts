/** Saves the current view as a file, from the browser. */

import { paint } from "../draw/paint";
import { CanvasPen } from "../draw/pen";
import { type Looks, toSvg, wholeOf } from "../draw/svg";
import { type Archive, chunksOf, toBase64 } from "../schema/archive";
import type { Shown } from "../state/pane";
import type { Store } from "../state/store";

declare const PAGE: string;

/** Browsers refuse canvases much larger than this. */
const MOST_PIXELS = 16_000_000;
const LONGEST_SIDE = 16_000;
/** How long the kernel has to send the rest of a trace before the user is asked. */
const PATIENCE_MS = 5000;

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
  if (!content) return;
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

/** A notebook may hold only some of a trace. Gives nothing if the user will not have it without the rest. */
async function archiveToSave({ document }: Store): Promise<Archive | undefined> {
  const { archive } = document;
  const { graphs, warnings } = archive.manifest;
  const missing = graphs.filter((_, stage) => !document.holds(stage)).length;
  if (!missing) return archive;
  const whole = document.fetchWhole?.();
  const late = new Promise<undefined>((resolve) => setTimeout(resolve, whole ? PATIENCE_MS : 0));
  const prompt = whole && (await Promise.race([whole, late]));
  if (prompt) return prompt;
  const part = `${missing} of the trace's ${graphs.length} graphs`;
  const question = whole
    ? `The kernel has not yet sent ${part}. Save without them? Cancel to wait for them.`
    : `This notebook lacks ${part}, and no kernel has them. Save without them?`;
  if (!confirm(question)) return whole;
  const manifest = { ...archive.manifest, warnings: [`This page was saved without ${part}.`, ...warnings] };
  return { ...archive, manifest };
}

async function toPage(store: Store, source: string): Promise<string | undefined> {
  const archive = await archiveToSave(store);
  if (!archive) return undefined;
  const { manifest } = archive;
  const { stage, selected } = store.view.peek();
  const chunks = chunksOf(archive).map(
    ([key, bytes]) => `<script type="text/plain" id="chunk-${key}">${toBase64(bytes)}</script>`,
  );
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
