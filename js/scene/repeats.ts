/** Folds repeated layers into stacks, whether or not the graph has module paths. */

import { type Child, Group, sizeOf } from "./group";
import type { Place } from "./places";
import type { Signatures } from "./signatures";

const CANDIDATES = 32;
const BASE = 0x01000193;
/** A repeat of bare ops is worth folding only in a list that is long, and if it is large. */
const MANY_CHILDREN = 60;
const LEAST_OPS = 24;
export const NAMELESS = "repeated block";

export function foldRepeats(children: Child[], place: Place, signatures: Signatures): Child[] {
  const crowded = children.length > MANY_CHILDREN;
  const types = children.flatMap((child) => (typeof child === "number" ? [] : [child.type]));
  if (!crowded && new Set(types).size === types.length) return children;

  const sequence = new Sequence(children.map((child) => signatures.of(child)));
  const result: Child[] = [];
  for (let start = 0; start < children.length; ) {
    const stack = bestStack(children, start, sequence, place, signatures, crowded);
    result.push(stack?.group ?? children[start]);
    start += stack?.length ?? 1;
  }
  const stacked = new Set(
    result.map((c) => (typeof c !== "number" && c.layers[0] ? family(c.layers[0]) : "")),
  );
  for (const child of result) {
    if (typeof child !== "number" && child.kind === "module") child.differs = stacked.has(family(child));
  }
  return result;
}

/** What the layers of one list share: their class, and their name without its number. */
function family(group: Group): string {
  return `${group.type} ${group.title.replace(/\d+/g, "*")}`;
}

function bestStack(
  children: Child[],
  start: number,
  sequence: Sequence,
  place: Place,
  signatures: Signatures,
  crowded: boolean,
): { group: Group; length: number } | undefined {
  const head = children[start];
  let period = 0;
  let count = 0;
  for (const candidate of sequence.periods(start)) {
    const times = sequence.repeats(start, candidate);
    const whole = candidate === 1 && typeof head !== "number";
    if (times >= (whole ? 2 : 3) && times * candidate > count * period) [period, count] = [candidate, times];
  }
  if (!count) return undefined;

  const unit = (i: number) => children.slice(start + i * period, start + (i + 1) * period);
  const whole = period === 1 && typeof head !== "number";
  const size = unit(0).reduce((sum: number, child) => sum + sizeOf(child), 0);
  if (!whole && (size * count < LEAST_OPS || (!crowded && size === period))) return undefined;
  const layers: Group[] = [];
  for (let i = 0; i < count; i++) {
    const parts = unit(i);
    const layer = whole
      ? (parts[0] as Group)
      : Group.of("layer", span(parts) || `repeat ${i + 1}`, "", place, parts);
    if (i && signatures.of(layer) !== signatures.of(layers[0])) break;
    if (i && whole && family(layer) !== family(layers[0])) break;
    layers.push(layer);
  }
  if (layers.length < (whole ? 2 : 3)) return undefined;
  // Two like branches side by side read better as two boxes.
  if (layers.length < 3 && !signatures.feeds(layers[0], layers[1])) return undefined;
  const length = layers.length * period;
  const title = span(children.slice(start, start + length)) || NAMELESS;
  const group = Group.of("stack", title, layers[0].kind === "partition" ? "" : layers[0].type, place, layers);
  group.layers = layers;
  group.name = `${whole ? family(layers[0]).split(" ").pop() : "repeat"}[]`;
  return { group, length };
}

/** Such as "layers.0 – 31", from the first and the last of the largest groups. */
export function span(children: Child[]): string {
  const groups = children.filter((child) => typeof child !== "number");
  const largest = groups.reduce((most, group) => Math.max(most, group.ops.length), 0);
  const large = groups.filter((group) => 2 * group.ops.length >= largest);
  if (!large.length) return "";
  const first = large[0].title.split(" – ")[0];
  const last = large[large.length - 1].title;
  const prefix = first.replace(/\d+$/, "");
  if (first === last) return first;
  const end = last.split(" – ").pop() as string;
  return `${first} – ${prefix !== first && end.startsWith(prefix) ? end.slice(prefix.length) : end}`;
}

/** Compares any two stretches of a list in constant time, by rolling hashes. */
class Sequence {
  private readonly prefix: Int32Array;
  private readonly power: Int32Array;
  private readonly next: Int32Array;

  constructor(items: number[]) {
    const count = items.length;
    this.prefix = new Int32Array(count + 1);
    this.power = new Int32Array(count + 1).fill(1);
    this.next = new Int32Array(count);
    const latest = new Map<number, number>();
    for (let i = 0; i < count; i++) {
      this.prefix[i + 1] = Math.imul(this.prefix[i], BASE) + items[i];
      this.power[i + 1] = Math.imul(this.power[i], BASE);
      const j = count - 1 - i;
      this.next[j] = latest.get(items[j]) ?? 0;
      latest.set(items[j], j);
    }
  }

  /** The distances to the next few items that equal the one at `start`. */
  periods(start: number): number[] {
    const found: number[] = [];
    for (let i = this.next[start]; i && found.length < CANDIDATES; i = this.next[i]) found.push(i - start);
    return found;
  }

  repeats(start: number, period: number): number {
    const first = this.hash(start, period);
    let times = 1;
    while (
      start + (times + 1) * period <= this.next.length &&
      this.hash(start + times * period, period) === first
    ) {
      times++;
    }
    return times;
  }

  private hash(start: number, length: number): number {
    return (this.prefix[start + length] - Math.imul(this.prefix[start], this.power[length])) | 0;
  }
}
