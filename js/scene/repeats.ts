/** Folds repeated layers into stacks, whether or not the graph has module paths. */

import { type Child, Group, groupBy, isLoose, sizeOf } from "./group";
import type { Place } from "./places";
import type { Signatures } from "./signatures";
import { compareLayers } from "./variants";
import type { Work } from "./work";

const CANDIDATES = 32;
const BASE = 0x01000193;
/** A repeat of bare ops is worth folding only in a list that is long, and if it is large. */
const MANY_CHILDREN = 60;
const LEAST_OPS = 24;
const MOST_PIECES = 6;
const MOST_OPS_APART = 2;
export const NAMELESS = "repeated block";

/** Tells the modules of each list, such as `layers.0` to `layers.31`, how they differ. */
export function compareModules(children: Child[], signatures: Signatures, work: Work): void {
  const modules = children.filter(
    (child): child is Group => typeof child !== "number" && child.kind === "module",
  );
  for (const list of groupBy(modules, family)) {
    // The pieces of one module that was cut apart are no list.
    if (new Set(list.map(({ place }) => place)).size === list.length && list.length > 1)
      compareLayers(list, signatures, work);
  }
}

export function foldRepeats(children: Child[], place: Place, signatures: Signatures): Child[] {
  const crowded = children.length > MANY_CHILDREN;
  const types = children.flatMap((child) => (isLoose(child) ? [] : [(child as Group).type]));
  if (!crowded && new Set(types).size === types.length) return children;

  const sequence = new Sequence(children.map((child) => signatures.of(child)));
  const result: Child[] = [];
  for (let start = 0; start < children.length; ) {
    const stack = bestStack(children, start, sequence, place, signatures, crowded);
    result.push(stack?.group ?? children[start]);
    start += stack?.length ?? 1;
  }
  return mergeKin(result, place, signatures);
}

/**
 * Where every second or third block lacks an op, as MobileNet's lack a residual sum, stacks of
 * equal blocks would be mere scraps. The list is then one stack, which marks its minority.
 */
function mergeKin(children: Child[], place: Place, signatures: Signatures): Child[] {
  const layersOf = (child: Child) =>
    typeof child === "number" ? [] : child.layers.length ? child.layers : [child];
  const listOf = (child: Child) => {
    const [layer] = layersOf(child);
    return layer?.kind === "module" ? family(layer) : undefined;
  };
  const result: Child[] = [];
  for (let start = 0, end = 1; start < children.length; start = end++) {
    const list = listOf(children[start]);
    while (list && end < children.length && listOf(children[end]) === list) end++;
    const pieces = children.slice(start, end);
    const layers = pieces.length > MOST_PIECES ? pieces.flatMap(layersOf) : [];
    const kinds = groupBy(layers, (layer) => signatures.structure(layer));
    const apart = kinds.length === 2 ? Math.abs(kinds[0][0].ops.length - kinds[1][0].ops.length) : 0;
    if (apart && apart <= MOST_OPS_APART) result.push(stackOf(layers, span(layers), place));
    else for (const piece of pieces) result.push(piece);
  }
  return result;
}

function stackOf(layers: Group[], title: string, place: Place): Group {
  const [first] = layers;
  const stack = Group.of("stack", title, first.kind === "partition" ? "" : first.type, place, layers);
  stack.layers = layers;
  stack.name = `${first.kind === "layer" ? "repeat" : family(first).split(" ").pop()}[]`;
  if (layers.every(({ differences }) => differences.length)) stack.differences = first.differences;
  return stack;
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
    const whole = candidate === 1 && !isLoose(head);
    if (times >= (whole ? 2 : 3) && times * candidate > count * period) [period, count] = [candidate, times];
  }
  if (!count) return undefined;

  const unit = (i: number) => children.slice(start + i * period, start + (i + 1) * period);
  const whole = period === 1 && !isLoose(head);
  const size = unit(0).reduce((sum: number, child) => sum + sizeOf(child), 0);
  if (!whole && (size * count < LEAST_OPS || (!crowded && unit(0).every(isLoose)))) return undefined;
  const layers: Group[] = [];
  for (let i = 0; i < count; i++) {
    const parts = unit(i);
    const layer = whole
      ? (parts[0] as Group)
      : Group.of("layer", span(parts) || `repeat ${i + 1}`, "", place, parts);
    if (i && signatures.structure(layer) !== signatures.structure(layers[0])) break;
    if (i && whole && family(layer) !== family(layers[0])) break;
    layers.push(layer);
  }
  if (layers.length < (whole ? 2 : 3)) return undefined;
  // Two like branches side by side read better as two boxes.
  if (layers.length < 3 && !signatures.feeds(layers[0], layers[1])) return undefined;
  const length = layers.length * period;
  const title = span(children.slice(start, start + length)) || NAMELESS;
  return { group: stackOf(layers, title, place), length };
}

/** Such as "layers.0 – 31", from the first and the last of the largest groups. */
export function span(children: Child[]): string {
  const groups = children.filter((child): child is Group => !isLoose(child));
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
