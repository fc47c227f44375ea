/** Values and numbers as short text. */

import type { Value } from "./wire";

export function shortDtype(dtype: string): string {
  return dtype.replace(/^(b?f)loat|^(u)int|^(i)nt|^(c)omplex/, "$1$2$3$4");
}

export function shapeText(value: Value): string {
  return value.shape?.length ? value.shape.join("×") : "scalar";
}

/** Such as "f32 1×s0×512". */
export function valueText(value: Value | undefined): string {
  if (!value) return "";
  return value.shape
    ? `${shortDtype(value.dtype ?? "")} ${shapeText(value)}`.trim()
    : (value.text ?? value.kind);
}

/** The number of elements, unless a size is symbolic. */
export function elements(value: Value): number | undefined {
  const sizes = value.shape;
  if (!sizes?.every((size) => typeof size === "number")) return undefined;
  return sizes.reduce((product, size) => product * size, 1);
}

/** The dtypes whose shapes count values that share a byte. `torch.int4` spends a byte on each. */
const PER_BYTE: Record<string, number> = { quint4x2: 2, quint2x4: 4, qcint4: 2, qbint4: 2 };

/** What a tensor takes, as `size_in_bytes` has it in Python, unless that is unknown. */
export function bytesOf(value: Value): number | undefined {
  const { stored_bytes, stored_dtype, dtype, shape } = value;
  if (stored_bytes != null || stored_dtype) return stored_bytes ?? undefined;
  const all = elements(value);
  if (all === undefined || !dtype || dtype.startsWith("dtype ")) return undefined;
  const row = Number(shape?.at(-1)) || 1;
  if (Object.hasOwn(PER_BYTE, dtype)) return (all / row) * Math.ceil(row / PER_BYTE[dtype]);
  return (all * Math.max(Number(/\d+/.exec(dtype)?.[0] ?? 8), 8)) / 8;
}

/** Thousands are marked by hand: `toLocaleString` takes milliseconds to start. */
export function count(n: number, noun = "", plural = `${noun}s`): string {
  const digits = String(n).replace(/\B(?=(\d{3})+$)/g, ",");
  return noun ? `${digits} ${n === 1 ? noun : plural}` : digits;
}

export function quantity(n: number, unit = ""): string {
  if (!Number.isFinite(n)) return Number.isNaN(n) ? "NaN" : n > 0 ? "inf" : "-inf";
  const size = Math.abs(n);
  if (unit === "ms" && size > 0 && size < 0.1) return quantity(n * 1000, "µs");
  const digits = (x: number) => String(Number(x.toPrecision(3)));
  if (size >= 1000 && size < 1e18 && (unit === "B" || unit === "FLOP" || unit === "")) {
    const power = Math.floor(Math.log10(Number(size.toPrecision(3))) / 3);
    return `${digits(n / 1000 ** power)} ${" kMGTPE"[power]}${unit}`;
  }
  const tiny = size > 0 && (size < 1e-3 || size >= 1e18);
  const text = tiny ? n.toExponential(1) : size >= 1000 ? count(Math.round(n)) : digits(n);
  return unit ? `${text} ${unit}` : text;
}

/** Parameters are counted in billions, and not in giga. */
export function parameterText(n: number): string {
  return quantity(n).replace("G", "B");
}

export function percent(share: number): string {
  return `${share >= 0.0995 ? Math.round(share * 100) : (share * 100).toFixed(1)}%`;
}

export function baseName(path: string): string {
  return path.slice(Math.max(path.lastIndexOf("/"), path.lastIndexOf("\\")) + 1);
}

/** The end of a module's path, from its last part that is not a number. */
export function shortModule(path: string): string {
  return path.replace(/^.*\.(?=[^.]*[^.\d])/, "");
}

/** "layers.dense.Linear" as "Linear". */
export function className(type: string | null | undefined): string {
  return type ? type.slice(type.lastIndexOf(".") + 1) : "";
}
