/** Colours. The panels get the same ones as CSS variables. */

const LIGHT = {
  dark: false,
  canvas: "#fafbfc",
  surface: "#ffffff",
  raised: "#f2f4f7",
  text: "#1c2330",
  muted: "#5f6877",
  border: "#d5d9e0",
  outline: "#a9b1bd",
  edge: "#8d97a6",
  accent: "#1763f5",
  match: "#f2b705",
  onBadge: "#ffffff",
  // Teal, orange and violet stay apart under each common kind of colour blindness.
  delegated: "#0b8284",
  fallback: "#c2560a",
  partial: "#946c00",
  unknown: "#6b7480",
  replaced: "#6f46e5",
  added: "#237a36",
  modified: "#b02a7a",
  removed: "#6b7480",
  elsewhere: "#6b7480",
  wiring: "#6b7480",
  kept: "#6b7480",
  note: "#cc2431",
  categories: ["#2f6fde", "#d97b00", "#11927b", "#c0479c", "#7a5be0", "#8a6d3b", "#3aa0c9", "#cf4a4a"],
  ramp: ["#c9dcf0", "#97bfe3", "#5e9bd2", "#e9b44c", "#e07b26", "#c2351d"],
};

export type Theme = typeof LIGHT;

const DARK: Theme = {
  dark: true,
  canvas: "#14171c",
  surface: "#21252c",
  raised: "#1a1e24",
  text: "#e6e9ee",
  muted: "#9aa3b1",
  border: "#363c46",
  outline: "#5a6370",
  edge: "#737e8e",
  accent: "#6aa5ff",
  match: "#f2c94c",
  onBadge: "#11141a",
  delegated: "#3cc2be",
  fallback: "#f59a4e",
  partial: "#dcb844",
  unknown: "#9aa3b1",
  replaced: "#a98cff",
  added: "#6cc97c",
  modified: "#f07fc0",
  removed: "#9aa3b1",
  elsewhere: "#9aa3b1",
  wiring: "#9aa3b1",
  kept: "#9aa3b1",
  note: "#ff7b81",
  categories: ["#6aa1ff", "#f0a63c", "#3fc4a8", "#e685c8", "#a992f7", "#c2a26a", "#67c6ea", "#f07f7f"],
  ramp: ["#34506e", "#3f6f9f", "#5e9bd2", "#e9c46a", "#f0923c", "#ff6047"],
};

export function themeFor(dark: boolean): Theme {
  return dark ? DARK : LIGHT;
}

const blends = new Map<string, string>();

/** `share` of one colour over another. Both are `#rrggbb`. */
export function blend(color: string, base: string, share: number): string {
  const key = color + base + share;
  let result = blends.get(key);
  if (!result) {
    const part = (hex: string, at: number) => Number.parseInt(hex.slice(at, at + 2), 16);
    const mixed = [1, 3, 5].map((at) => Math.round(part(color, at) * share + part(base, at) * (1 - share)));
    result = `#${mixed.map((value) => value.toString(16).padStart(2, "0")).join("")}`;
    blends.set(key, result);
  }
  return result;
}
