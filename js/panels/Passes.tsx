/** The outline of passes, and the search of it. */

import { useSignal } from "@preact/signals";
import { useLayoutEffect, useMemo } from "preact/hooks";
import { baseName, count } from "../schema/format";
import { countsOf, type Group, holds, isGroup, type Pass, tally, timeText, totalTime } from "../state/passes";
import { findPasses, type Hit, type Touch, touchesOf, touchText } from "../state/rewrites";
import type { Store } from "../state/store";
import { Icon } from "./Icon";
import { breakable, useLoaded } from "./inspector/parts";
import { LongList } from "./LongList";

type Line = { depth: number } & ({ group: Group; folded?: boolean } | Hit);

const LINE = 36;
/** An outline of no more lines than this starts with every phase open. */
const FEW = 16;

/** The passes of a group that changed nothing, as a group of their own. */
function idleOf({ key, idle }: Group): Group {
  return { key: `${key}/idle`, title: tally(idle), items: idle, idle: [], all: idle };
}

function linesOf(group: Group, isOpen: (group: Group) => boolean, depth = 0): Line[] {
  const lines = (each: Group, folded = false): Line[] => [
    { depth, group: each, folded },
    ...(isOpen(each) ? linesOf(each, isOpen, depth + 1) : []),
  ];
  const own = (pass: Pass): Line => ({ depth, pass, touches: [] });
  if (!group.items.length) return group.idle.map(own);
  return [
    ...group.items.flatMap((item) => (isGroup(item) ? lines(item) : own(item))),
    ...(group.idle.length ? lines(idleOf(group), true) : []),
  ];
}

export function Passes({ store, outline, hide }: { store: Store; outline: Group; hide(): void }) {
  const { stage } = store.view.value;
  const query = useSignal("");
  const toggled = useSignal(new Map<string, boolean>());
  // A pass with no stage can be looked at too, while the picture stays as it is.
  const looking = useSignal<Pass | undefined>(undefined);
  const searching = !!query.value.trim();
  const touched = useLoaded(
    store,
    async () => (searching ? touchesOf(store.document, outline.all) : undefined),
    [outline, searching],
  );
  useLayoutEffect(() => {
    looking.value = undefined;
    const reveal = (group: Group): [string, boolean][] =>
      group.items.flatMap((item) =>
        isGroup(item) && holds(item, stage) ? [[item.key, true], ...reveal(item)] : [],
      );
    toggled.value = new Map([...toggled.peek(), ...reveal(outline)]);
  }, [stage, outline]);
  const lines = useMemo((): Line[] => {
    if (searching) {
      const hits = findPasses(query.value, outline.all, touched);
      // The passes that did something to the op come before those that only have it in their name.
      const rank = ({ pass, touches }: Hit) => (touches.length ? 0 : pass.stage === undefined ? 2 : 1);
      return hits.sort((a, b) => rank(a) - rank(b)).map((hit) => ({ depth: 0, ...hit }));
    }
    const isBusy = ({ all }: Group) => all.some((pass) => pass.stage !== undefined);
    const isShort = linesOf(outline, isBusy).length <= FEW;
    return linesOf(outline, (group) => toggled.value.get(group.key) ?? (isShort && isBusy(group)));
  }, [outline, query.value, touched, toggled.value]);
  const current = looking.value ?? outline.all.find((pass) => pass.stage === stage);

  const open = ({ pass, touches }: Hit) => {
    looking.value = pass.stage === undefined ? pass : undefined;
    if (pass.stage !== undefined) visit(store, pass.stage, touches);
  };
  const status = !searching
    ? [tally(outline.all), totalTime(outline.all)].filter(Boolean).join(" · ")
    : !touched
      ? "Searching the ops…"
      : lines.length
        ? `${count(lines.length)} of ${count(outline.all.length)} match`
        : "No pass has that name or touched such an op.";
  return (
    <nav class="passes" aria-label="Passes">
      <div class="filters">
        <input
          aria-label="Search passes"
          placeholder="Find a pass by name or op"
          value={query}
          onInput={(e) => (query.value = e.currentTarget.value)}
          onKeyDown={(e) => {
            if (e.key === "Escape") query.value = "";
            if (e.key === "Enter" && lines[0] && "pass" in lines[0] && searching) open(lines[0]);
          }}
        />
        <Icon name="previous" label="Hide the outline" onClick={hide} />
      </div>
      <div class="tally muted small" aria-live="polite">
        {status}
      </div>
      <div class="listed">
        <LongList
          count={lines.length}
          line={LINE}
          current={lines.findIndex((line) => "pass" in line && line.pass === current)}
          follows={current}
        >
          {(index) => {
            const line = lines[index];
            if ("pass" in line)
              return <PassLine {...line} current={line.pass === current} found={searching} open={open} />;
            const isOpen = (lines[index + 1]?.depth ?? 0) > line.depth;
            const toggle = () => (toggled.value = new Map(toggled.peek()).set(line.group.key, !isOpen));
            return <GroupLine {...line} isOpen={isOpen} here={holds(line.group, stage)} toggle={toggle} />;
          }}
        </LongList>
      </div>
      {current?.where && (
        <div class="defined small">
          <b>{breakable(current.name)}</b> <span class="muted">is defined at</span>{" "}
          <span title={current.where}>{breakable(current.where.replace(/^.*-packages[/\\]/, ""))}</span>
        </div>
      )}
    </nav>
  );
}

/** Goes to a stage, with its changes counted from the stage before, and to what the search found. */
async function visit(store: Store, stage: number, touches: Touch[]): Promise<void> {
  const { baseline, split } = store.view.peek();
  const before = store.document.incoming(stage)?.before;
  await store.step(stage);
  if (baseline !== undefined || (split !== undefined && before !== undefined))
    await store.change({ baseline: undefined, ...(split === undefined ? {} : { split: before ?? split }) });
  const there = touches.filter(({ verb }) => verb !== "removed");
  if (there.length) return store.select([there[0].node], stage);
  // A removed op is drawn, struck out, beside one that remains.
  const gone = new Set(touches.map(({ node }) => node));
  const changes = store.main.shown.peek()?.scene.changes?.shown;
  const beside = changes?.find(({ link }) => link.before.some((node) => gone.has(node)));
  if (beside) await store.select([beside.host], stage);
}

const indent = (depth: number) => ({ paddingLeft: 8 + 11 * depth });

function GroupLine(
  props: Extract<Line, { group: Group }> & { isOpen: boolean; here: boolean; toggle(): void },
) {
  const { group, depth, folded, isOpen, here, toggle } = props;
  const failed = group.all.some(({ error }) => error);
  const names = [...new Set(group.all.map(({ name }) => name))];
  return (
    <button
      type="button"
      class={`pass ${folded ? "folded" : "phase"} ${here && !isOpen ? "here" : ""}`}
      style={indent(depth)}
      aria-expanded={isOpen}
      title={group.title}
      onClick={toggle}
    >
      <i aria-hidden="true">{isOpen ? "▾" : "▸"}</i>
      <span class="title">{group.title}</span>
      <time>{totalTime(group.all)}</time>
      <small>
        {failed && <em>failed · </em>}
        {folded ? names.slice(0, 4).join(", ") : tally(group.all)}
      </small>
    </button>
  );
}

function PassLine(props: Hit & { depth: number; current: boolean; found: boolean; open(hit: Hit): void }) {
  const { pass, touches, depth, current, found, open } = props;
  const { name, place, stage, change, error, where, seconds } = pass;
  const did =
    touchText(touches) ||
    countsOf(change).join(", ") ||
    (stage === undefined ? "changed nothing" : change?.chunk ? "no node changed" : "");
  const aside = found ? place.at(-1) : baseName(where);
  return (
    <button
      type="button"
      class={stage === undefined ? "pass folded" : "pass"}
      style={indent(depth)}
      aria-current={current}
      title={[[...place, name].join(" › "), error || did, where].filter(Boolean).join("\n")}
      onClick={() => open(props)}
    >
      <span class="title">{name}</span>
      <time>{timeText(seconds)}</time>
      <small>{error ? <em>failed: {error}</em> : [did, aside].filter(Boolean).join(" · ")}</small>
    </button>
  );
}

/** Stands over the picture of a stage whose pass raised. */
export function Failure({ store }: { store: Store }) {
  const made = store.manifest.value.graphs[store.view.value.stage].made_by;
  if (!made?.error) return null;
  return (
    <section class="raised" aria-label="Failed pass">
      <b>{made.name} failed.</b> This is the graph as the pass got it.
      <pre>{made.error}</pre>
    </section>
  );
}
