/** A manifest and its chunks, as a host hands them to the viewer. */

import type { Header, Manifest } from "./wire";

export interface Archive {
  manifest: Manifest;
  /** A chunk's compressed bytes, or its JSON where the host has no way to inflate them. */
  chunk(key: string): Uint8Array | string | undefined;
}

const SIGNATURE_LENGTH = 8;

/** Reads the bytes of a `.fxviz` file. Chunks that they lack are asked of `earlier`. */
export function readArchive(view: DataView, earlier?: Archive): Archive {
  const bytes = new Uint8Array(view.buffer, view.byteOffset, view.byteLength);
  const start = SIGNATURE_LENGTH + 4;
  let at = start + view.getUint32(SIGNATURE_LENGTH, true);
  const header: Header = JSON.parse(new TextDecoder().decode(bytes.subarray(start, at)));
  const chunks = new Map<string, Uint8Array>();
  for (const [key, size] of header.chunks) {
    chunks.set(key, bytes.subarray(at, at + size));
    at += size;
  }
  return { manifest: header.manifest, chunk: (key) => chunks.get(key) ?? earlier?.chunk(key) };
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

export function fromBase64(text: string): Uint8Array {
  const native = (Uint8Array as { fromBase64?(text: string): Uint8Array }).fromBase64;
  if (native) return native(text);
  const letters = atob(text);
  const bytes = new Uint8Array(letters.length);
  for (let i = 0; i < bytes.length; i++) bytes[i] = letters.charCodeAt(i);
  return bytes;
}
