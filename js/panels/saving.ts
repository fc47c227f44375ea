/** Saves the current view as a file, from the browser. */

import { CanvasPen } from "../draw/pen";
import { type Sheet, sheetOf } from "../draw/sheet";
import { toSvg } from "../draw/svg";
import { type Archive, chunksOf, toBase64 } from "../schema/archive";
import type { Manifest } from "../schema/wire";
import { highlighted } from "../state/highlights";
import type { Store } from "../state/store";

declare const PAGE: string;

/** Browsers refuse canvases much larger than this. */
const MOST_PIXELS = 16_000_000;
const LONGEST_SIDE = 16_000;
/** How long the kernel has to send the rest of a trace before the user is asked. */
const PATIENCE_MS = 5000;
/** As in `fxviz/model/privacy.py`. */
const LEFT_OUT = "<left out>";

export type Format = "svg" | "png" | "html";

/** A file's name is private, and the mark that stands for it once it is left out makes no title. */
export function titleOf({ title = "" }: Manifest): string {
  return title.includes(LEFT_OUT) ? "" : title;
}

/** `source` is the text of the function that holds this whole viewer. */
export async function saveView(store: Store, format: Format, source: string): Promise<void> {
  const panes = store.screen.panes.flatMap((pane) => pane.shown.peek() ?? []);
  if (!panes.length) return;
  const [{ graph }] = panes;
  const sheet = () =>
    sheetOf(
      highlighted(panes, store.current.peek(), store.cone.peek()),
      store.theme.peek(),
      store.query.peek(),
    );
  const content =
    format === "svg" ? toSvg(sheet()) : await (format === "png" ? toPng(sheet()) : toPage(store, source));
  if (!content) return;
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob([content]));
  link.download = `${graph.entry.name.replace(/[^\p{L}\p{N}._-]+/gu, "_")}.${format}`;
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 10_000);
}

function toPng({ width, height, draw }: Sheet): Promise<Blob> {
  const scale = Math.min(2, Math.sqrt(MOST_PIXELS / width / height), LONGEST_SIDE / Math.max(width, height));
  const canvas = document.createElement("canvas");
  canvas.width = Math.ceil(width * scale);
  canvas.height = Math.ceil(height * scale);
  const context = canvas.getContext("2d") as CanvasRenderingContext2D;
  context.scale(scale, scale);
  draw(new CanvasPen(context, 0, 0), scale);
  return new Promise((resolve) => canvas.toBlob((blob) => resolve(blob as Blob)));
}

/** A notebook may hold only some of a trace. Gives nothing if the user will not have it without the rest. */
async function archiveToSave({ document }: Store): Promise<Archive | undefined> {
  const { archive } = document;
  const { graphs, warnings, findings } = archive.manifest;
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
  const title = `This page was saved without ${part}.`;
  const manifest = { ...archive.manifest, warnings: [title, ...warnings] };
  if (findings) manifest.findings = [...findings, { kind: "unchecked", severity: "info", title }];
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
    title: [titleOf(manifest), name]
      .filter(Boolean)
      .join(" · ")
      .replace(/[&<]/g, (letter) => `&#${letter.charCodeAt(0)};`),
    manifest: embedded(manifest),
    options: embedded({ stage: name, selected, fragment: store.fragment }),
    chunks: chunks.join("\n"),
    script: `const bundle=${source};bundle().page(bundle);`,
  };
  return PAGE.replace(/\{(\w+)\}/g, (_, field) => fields[field]);
}
