/** Measures text from a table, so that a scene needs no canvas and is the same everywhere. */

/** These fonts share their metrics. The canvas squeezes any other to the measured width. */
export const FONT = 'Arial, "Liberation Sans", Helvetica, sans-serif';

// Widths of the printable ASCII characters, in hundredths of the font size.
const widths = (table: string) => table.split(" ").map(Number);
const REGULAR = widths(
  "28 28 35 56 56 89 67 19 33 33 39 58 28 33 28 28 56 56 56 56 56 56 56 56 56 56 28 28 58 58 58 56 102 67 67 72 72 67 61 78 72 28 50 67 56 83 72 78 67 78 72 67 61 72 67 94 67 67 61 28 28 28 47 56 33 56 56 50 56 56 28 56 56 22 22 50 22 83 56 56 56 56 33 50 28 56 50 72 50 50 50 33 26 33 58",
);
const BOLD = widths(
  "28 33 47 56 56 89 72 24 33 33 39 58 28 33 28 28 56 56 56 56 56 56 56 56 56 56 33 33 58 58 58 61 98 72 72 72 72 67 61 78 72 28 56 72 61 83 72 78 67 78 72 67 61 72 67 94 67 67 61 33 28 33 58 56 33 56 61 56 61 56 33 61 61 28 28 56 28 89 61 61 61 61 39 56 33 61 56 78 56 56 50 39 28 39 58",
);
const OTHERS: Record<string, number> = { "×": 58, "·": 28, "–": 56, "↑": 50, "↓": 50, "≈": 55 };

export interface Font {
  size: number;
  bold: boolean;
}

export const TITLE: Font = { size: 13, bold: true };
export const CAPTION: Font = { size: 12, bold: false };
export const SMALL: Font = { size: 11, bold: false };
export const BADGE: Font = { size: 10, bold: true };

export function measure(text: string, font: Font): number {
  const table = font.bold ? BOLD : REGULAR;
  let total = 0;
  for (let i = 0; i < text.length; i++) {
    const code = text.charCodeAt(i);
    total += code < 127 ? (table[code - 32] ?? 28) : (OTHERS[text[i]] ?? (code < 0x2000 ? 64 : 100));
  }
  return Math.ceil((total * font.size) / 100);
}

/** The text, with its middle left out if it would be wider than `width`. */
export function shorten(text: string, font: Font, width: number): string {
  if (measure(text, font) <= width) return text;
  const letters = Array.from(text.length > 400 ? text.slice(0, 200) + text.slice(-200) : text);
  for (let keep = Math.min(letters.length - 1, Math.floor(width / 4)); keep > 1; keep--) {
    const tail = Math.floor(keep / 3);
    const short = `${letters.slice(0, keep - tail).join("")}…${letters.slice(letters.length - tail).join("")}`;
    if (measure(short, font) <= width) return short;
  }
  return "";
}
