/** Colours a graph by an overlay, and finds the layers that an overlay sets apart. */

import type { Flow } from "../scene/flow";
import type { Group } from "../scene/group";
import { DRAWN } from "../scene/hiding";
import type { Overlay } from "../schema/document";
import { percent, quantity } from "../schema/format";
import {
  type Colouring,
  categorical,
  NO_TINT,
  palette,
  remembering,
  type Swatch,
  type Tint,
} from "./colouring";

const STEPS = 6;

export function combined(values: number[], how: Overlay["combine"]): number {
  if (how === "max") return values.reduce((a, b) => Math.max(a, b));
  if (how === "min") return values.reduce((a, b) => Math.min(a, b));
  const sum = values.reduce((a, b) => a + b, 0);
  return how === "mean" ? sum / values.length : sum;
}

/** With a `limit`, only the values above it take the warm half of the ramp. */
export function overlayColouring(overlay: Overlay, flow: Flow, limit?: number): Colouring {
  if (overlay.combine !== "count") return numeric(overlay, flow, limit);
  const keys = [...new Set(overlay.values.values() as Iterable<string>)].sort();
  const of = (node: number) => overlay.values.get(node) as string | undefined;
  const swatches = palette(keys).map((swatch) => ({
    ...swatch,
    query: `value:${JSON.stringify(swatch.key)}`,
  }));
  return { ...categorical(overlay.name, flow, of, swatches, true), overlay };
}

/** A value that several ops have together, as a partition has its time. It is never divided. */
interface Shared {
  ops: number[];
  value: number;
}

function numeric(overlay: Overlay, flow: Flow, limit?: number): Colouring {
  const { graph, hiding, opOf } = flow;
  const { combine, unit } = overlay;
  const own = new Map<number, number>();
  const shared = new Map<number, Shared>();
  const sharing = new Map(overlay.shared.map((nodes) => [nodes[0], nodes]));
  for (const [node, value] of overlay.values as Map<number, number>) {
    const body = hiding.state[node] === DRAWN ? undefined : graph.nesting(node).bodies?.[0];
    const sharers = body
      ? opOf.subarray(node + 1, node + 1 + body.size)
      : sharing.get(node)?.map((n) => opOf[n]);
    if (sharers) {
      const ops = Array.from(sharers).filter((op) => op >= 0);
      const entry = { ops, value };
      for (const op of ops) shared.set(op, entry);
      continue;
    }
    // A weight's bytes count towards the op that it is drawn in.
    const op = opOf[hiding.host(node)];
    const other = own.get(op);
    if (op >= 0) own.set(op, other === undefined ? value : combined([other, value], combine));
  }
  const all = [...own.values(), ...[...new Set(shared.values())].map(({ value }) => value)];
  const total = combined(all.filter(Number.isFinite), "sum");
  const { swatches, stepOf } = scale(all, unit, limit);
  const unknown = new Set(overlay.unknown.map((node) => opOf[hiding.host(node)]));

  const ofOp = (op: number): Tint => {
    const together = own.has(op) ? undefined : shared.get(op);
    const value = own.get(op) ?? together?.value;
    if (value === undefined) return unknown.has(op) ? { swatch: -1, text: "unknown" } : NO_TINT;
    const text = quantity(value, unit) + (unknown.has(op) ? " + unknown" : "");
    const swatch = stepOf(value);
    return together && together.ops.length > 1
      ? { swatch, text: `${text} shared`, brief: "shared" }
      : { swatch, text };
  };
  const ofGroup = (group: Group): Tint => {
    const values: number[] = [];
    const inside = new Map<Shared, number>();
    for (const op of group.ops) {
      const [value, entry] = [own.get(op), shared.get(op)];
      if (entry) inside.set(entry, (inside.get(entry) ?? 0) + 1);
      if (value !== undefined) values.push(value);
    }
    const whole = [...inside].filter(([entry, count]) => count === entry.ops.length);
    for (const [{ value }] of whole) values.push(value);
    const more = whole.length < inside.size ? "shared" : group.ops.some((op) => unknown.has(op)) && "unknown";
    if (!values.length) return { swatch: -1, text: more || undefined, strip: [] };
    const amount = combined(values, combine);
    const top = stepOf(combined(values, "max"));
    const text = quantity(amount, unit) + (more ? ` + ${more}` : "");
    if (combine !== "sum")
      return { swatch: stepOf(amount), text: `${combine} ${text}`, brief: text, strip: [[top, 1]], amount };
    const share = total > 0 && Number.isFinite(amount) ? Math.min(Math.max(amount / total, 0), 1) : 1;
    return {
      swatch: group.kind === "kernel" ? top : -1,
      text: more ? text : `${text} · ${percent(share)}${unknown.size ? " of known" : ""}`,
      brief: more === "unknown" ? `${quantity(amount, unit)}+` : text,
      strip: [[top, share]],
      amount,
    };
  };
  return { name: overlay.name, swatches, numeric: true, overlay, tint: remembering(ofOp, ofGroup) };
}

/** Even steps, or even ratios where the values span more than a hundredfold. */
function scale(
  values: number[],
  unit: string,
  limit?: number,
): { swatches: Swatch[]; stepOf(value: number): number } {
  const finite = values.filter(Number.isFinite);
  const positive = finite.filter((value) => value > 0);
  const [low, high] = finite.length ? [combined(finite, "min"), combined(finite, "max")] : [0, 0];
  const least = positive.length ? combined(positive, "min") : 0;
  const ratios = low >= 0 && least > 0 && high > 100 * least;
  const edge = (step: number) =>
    ratios ? least * (high / least) ** (step / STEPS) : low + ((high - low) * step) / STEPS;
  const allWithin = limit !== undefined && high <= limit;
  const stepOf = (value: number) => {
    // An exact result has an infinite ratio of signal to noise, which is no fault.
    if (!Number.isFinite(value)) return unit === "dB" && value > 0 ? STEPS - 1 : STEPS;
    const along = ratios
      ? Math.log(value / least) / Math.log(high / least)
      : (value - low) / (high - low || 1);
    const step = Math.max(0, Math.min(STEPS - 1, Math.floor(along * STEPS)));
    return limit === undefined || allWithin ? step : (step + (value > limit ? STEPS : 0)) >> 1;
  };
  const swatches: Swatch[] = Array.from({ length: STEPS }, (_, step) => ({
    label: quantity(step === STEPS - 1 ? high : step ? edge(step) : low, unit),
    // In decibels, the lowest is the worst.
    color: (theme) => theme.ramp[unit === "dB" ? STEPS - 1 - step : allWithin ? step >> 1 : step],
    count: 0,
  }));
  swatches.push({ label: "Not finite", color: (theme) => theme.note, count: 0 });
  for (const value of values) swatches[stepOf(value)].count++;
  return { swatches, stepOf };
}

/** The layers of a stack whose overlay values are far from most others'. */
export function oddLayers(stack: Group, colouring: Colouring): number[] {
  if (!colouring.overlay || stack.layers.length < 3) return [];
  const tints = stack.layers.map((layer) => colouring.tint(layer));
  const median = (values: number[]) => [...values].sort((a, b) => a - b)[values.length >> 1];
  let odd: boolean[];
  if (colouring.numeric) {
    const amounts = tints.map(({ amount }) => amount ?? 0);
    const usual = median(amounts.filter(Number.isFinite)) ?? 0;
    const spread = median(amounts.filter(Number.isFinite).map((amount) => Math.abs(amount - usual))) ?? 0;
    odd = amounts.map((amount) => !(Math.abs(amount - usual) <= Math.max(5 * spread, Math.abs(usual) / 4)));
  } else {
    const texts = tints.map(({ strip }) => String(strip));
    const usual = [...texts].sort()[texts.length >> 1];
    odd = texts.map((text) => text !== usual);
  }
  return odd.flatMap((isOdd, index) => (isOdd ? index : []));
}
