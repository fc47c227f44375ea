/** A manifest and its chunks, as a host hands them to the viewer. */

import type { Header, Manifest } from "./wire";

export interface Archive {
  manifest: Manifest;
  /** A chunk's compressed bytes, or its JSON where the host has no way to inflate them. */
  chunk(key: string): Uint8Array | string | undefined;
}

const SIGNATURE = "\x89FXVIZ\r\n";
/** The newest version of the format that this viewer reads, as in `fxviz/format/wire.py`. */
const FORMAT = 2;

/** A notebook may hold the output of a later release than the extension that draws it. */
export class NewerFormat extends Error {}

/** Reads the bytes of a `.fxviz` file. Chunks that they lack are asked of `earlier`. */
export function readArchive(view: DataView, earlier?: Archive): Archive {
  const bytes = new Uint8Array(view.buffer, view.byteOffset, view.byteLength);
  const start = SIGNATURE.length + 4;
  let at = start + view.getUint32(SIGNATURE.length, true);
  const header: Header = JSON.parse(new TextDecoder().decode(bytes.subarray(start, at)));
  const { format } = header.manifest;
  if (format > FORMAT) {
    throw new NewerFormat(`This graph has format version ${format}. Upgrade fxviz to open it.`);
  }
  const chunks = new Map<string, Uint8Array>();
  for (const [key, size] of header.chunks) {
    chunks.set(key, bytes.subarray(at, at + size));
    at += size;
  }
  return { manifest: header.manifest, chunk: (key) => chunks.get(key) ?? earlier?.chunk(key) };
}

/** The compressed chunks that an archive's manifest names. */
export function chunksOf({ manifest, chunk }: Archive): [string, Uint8Array][] {
  const keys = new Set([
    manifest.outline,
    ...manifest.changes.map((change) => change.chunk),
    ...(manifest.differences ?? []).map((change) => change.chunk),
    ...manifest.graphs.flatMap((g) => [g.structure, g.details, g.summary, g.facts, g.modules, g.memory]),
    ...manifest.graphs.flatMap((g) => g.overlays.map((o) => o.chunk)),
  ]);
  return [...keys].flatMap((key) => {
    const bytes = key && /^\w+$/.test(key) && chunk(key);
    return bytes ? [[key, bytes] as [string, Uint8Array]] : [];
  });
}

/** The bytes of a `.fxviz` file. */
export function writeArchive(archive: Archive): Uint8Array {
  const chunks = chunksOf(archive);
  const header: Header = {
    manifest: archive.manifest,
    chunks: chunks.map(([key, { length }]) => [key, length]),
  };
  const text = new TextEncoder().encode(JSON.stringify(header));
  const parts = [text, ...chunks.map(([, bytes]) => bytes)];
  let at = SIGNATURE.length + 4;
  const bytes = new Uint8Array(parts.reduce((sum, { length }) => sum + length, at));
  bytes.set(Array.from(SIGNATURE, (letter) => letter.charCodeAt(0)));
  new DataView(bytes.buffer).setUint32(SIGNATURE.length, text.length, true);
  for (const part of parts) {
    bytes.set(part, at);
    at += part.length;
  }
  return bytes;
}

export async function inflate(bytes: Uint8Array): Promise<unknown> {
  const stream = new DecompressionStream("deflate");
  const writer = stream.writable.getWriter();
  // A failure also ends the reading side, which reports it.
  writer.write(bytes as Uint8Array<ArrayBuffer>).catch(() => {});
  writer.close().catch(() => {});
  const reader = stream.readable.getReader();
  const decoder = new TextDecoder();
  let text = "";
  for (let part = await reader.read(); !part.done; part = await reader.read()) {
    text += decoder.decode(part.value, { stream: true });
  }
  return JSON.parse(text);
}

export function toBase64(bytes: Uint8Array): string {
  const native = (bytes as { toBase64?(): string }).toBase64?.();
  return native ?? btoa(Array.from(bytes, (byte) => String.fromCharCode(byte)).join(""));
}

export function fromBase64(text: string): Uint8Array {
  const native = (Uint8Array as { fromBase64?(text: string): Uint8Array }).fromBase64;
  if (native) return native(text);
  const letters = atob(text);
  const bytes = new Uint8Array(letters.length);
  for (let i = 0; i < bytes.length; i++) bytes[i] = letters.charCodeAt(i);
  return bytes;
}
