/**
 * The outline of the passes that a recorder saw: each stage under its phase and method, with the
 * passes that changed nothing gathered at the end of their group.
 *
 * `fxviz/recording/outline.py` prints the same outline.
 */

import { count, quantity } from "../schema/format";
import type { ChangeEntry, Manifest } from "../schema/wire";

export interface Pass {
  name: string;
  /** The titles of the groups round it, outermost first. */
  place: string[];
  seconds?: number;
  where: string;
  /** A pass that changed nothing has no stage. */
  stage?: number;
  change?: ChangeEntry;
  error?: string;
  /** False for a stage that was not made by a watched pass, such as the user's own step or a logged graph. */
  watched: boolean;
}

export interface Group {
  key: string;
  title: string;
  items: (Group | Pass)[];
  /** Its own passes that changed nothing. */
  idle: Pass[];
  /** Every pass in it, at any depth. */
  all: Pass[];
}

const KINDS = ["replaced", "added", "modified", "removed", "problems"];
/** More numbered groups in a row than this, as partitions are, go into one. */
const MOST_ALIKE = 3;

export const isGroup = (item: Group | Pass): item is Group => "items" in item;

export function countsOf(change: ChangeEntry | undefined): string[] {
  return KINDS.flatMap((kind) => {
    const n = change?.counts[kind];
    return n ? `${count(n)} ${n === 1 ? kind.replace("problems", "problem") : kind}` : [];
  });
}

export function timeText(seconds: number | null | undefined): string {
  if (seconds == null) return "";
  if (seconds < 1e-4) return "<0.1 ms";
  return seconds < 0.9995 ? quantity(seconds * 1000, "ms") : quantity(seconds, "s");
}

export function totalTime(passes: Pass[]): string {
  const timed = passes.flatMap(({ seconds }) => seconds ?? []);
  return timed.length ? timeText(timed.reduce((a, b) => a + b)) : "";
}

/** Such as "31 passes, 27 changed nothing". */
export function tally(passes: Pass[]): string {
  const ran = passes.filter(({ watched }) => watched);
  const idle = ran.filter(({ stage }) => stage === undefined).length;
  const all = count(ran.length, "pass", "passes");
  if (!idle) return all;
  return idle === ran.length ? `${all} changed nothing` : `${all}, ${count(idle)} changed nothing`;
}

/** The stages that belong with this one: all of them, or in a trace those of its compile. */
export function stagesBeside({ graphs, outline }: Manifest, stage: number): number[] {
  const here = String(graphs[stage].path);
  return graphs.flatMap(({ path }, index) => (!outline || String(path) === here ? index : []));
}

/** The outline of some stages. There is none unless a pass was watched. */
export function outlineOf({ graphs, changes, outline }: Manifest, stages: number[]): Group | undefined {
  if (!stages.some((stage) => graphs[stage].made_by)) return undefined;
  const incoming = new Map(changes.map((change) => [change.after, change]));
  const methods = new Set(stages.map((stage) => graphs[stage].path.join(" ")).filter(Boolean));
  const passes = stages.flatMap((stage): Pass[] => {
    const { name, path, seconds, made_by: made } = graphs[stage];
    const method = path.join(" ");
    const placed = (phase: string[] = []) =>
      methods.size > 1 && method && phase.length ? [phase[0], method, ...phase.slice(1)] : phase;
    const idle = (passes: NonNullable<typeof made>["idle_before"] = []) =>
      passes.map(({ name, seconds, phase, where = "" }) => ({
        name,
        seconds,
        where,
        place: placed(phase),
        watched: true,
      }));
    const own = {
      name: made?.name ?? (outline ? name.replace(`${method} `, "") : name),
      place: placed(made?.phase),
      seconds: seconds ?? undefined,
      where: made?.where ?? "",
      stage,
      change: incoming.get(stage),
      error: made?.error,
      watched: !!made && (seconds != null || !!made.error),
    };
    if (made && methods.size > 1 && method && !own.place.length) own.name += ` (${method})`;
    return [...idle(made?.idle_before), own, ...idle(made?.idle_after)];
  });
  return grouped("", "", passes, 0, methods);
}

function grouped(key: string, title: string, all: Pass[], depth: number, methods: Set<string>): Group {
  const runs: (Pass | Pass[])[] = [];
  const idle: Pass[] = [];
  for (const pass of all) {
    const inner = pass.place[depth];
    if (inner === undefined) {
      (pass.stage === undefined ? idle : runs).push(pass);
      continue;
    }
    // A phase goes back and forth between its methods. Anything else that comes again is a new call.
    const candidates = depth === 1 && methods.has(inner) ? runs : runs.slice(-1);
    const run = candidates.find((each) => Array.isArray(each) && each[0].place[depth] === inner);
    if (Array.isArray(run)) run.push(pass);
    else runs.push([pass]);
  }
  const items = runs.map((run, i) =>
    Array.isArray(run) ? grouped(`${key}/${i}`, run[0].place[depth], run, depth + 1, methods) : run,
  );
  return { key, title, items: gathered(items), idle, all };
}

function gathered(items: (Group | Pass)[]): (Group | Pass)[] {
  const stem = (item?: Group | Pass) =>
    item && isGroup(item) ? /^(.+) \d+$/.exec(item.title)?.[1] : undefined;
  const runs: (Group | Pass)[][] = [];
  for (const item of items) {
    if (stem(item) && stem(item) === stem(runs.at(-1)?.[0])) runs.at(-1)?.push(item);
    else runs.push([item]);
  }
  return runs.flatMap((run) => {
    if (run.length <= MOST_ALIKE) return run;
    const groups = run as Group[];
    const title = `${stem(run[0])} ×${run.length}`;
    return { key: `${groups[0].key}+`, title, items: run, idle: [], all: groups.flatMap(({ all }) => all) };
  });
}

export const holds = (item: Group | Pass, stage: number): boolean =>
  (isGroup(item) ? item.all : [item]).some((pass) => pass.stage === stage);
