/**
 * The stage bar. Passes that changed nothing are collapsed. Beside an outline of passes, each phase
 * is one pill, and the current phase names the pass on show.
 *
 * Where the stages do not fit, only the current one keeps its counts. Where they still do not, they
 * scroll, and the bar gains arrows and a list of them all.
 */

import { useSignal } from "@preact/signals";
import { Fragment } from "preact";
import { useLayoutEffect, useRef } from "preact/hooks";
import { count, quantity } from "../schema/format";
import type { ChangeEntry, GraphEntry } from "../schema/wire";
import type { Pane } from "../state/pane";
import { countsOf, type Group, holds, isGroup, tally } from "../state/passes";
import type { Store } from "../state/store";
import { Icon } from "./Icon";

function note(graph: GraphEntry, change: ChangeEntry | undefined): string {
  if (graph.partitions) return count(graph.partitions, "partition");
  return change
    ? [countsOf(change).slice(0, 2).join(", ") || "no change", time(graph)].filter(Boolean).join(" · ")
    : "";
}

function time({ seconds }: GraphEntry): string {
  return seconds == null ? "" : quantity(seconds * 1000, "ms");
}

/** Tries each of the bar's forms, from the fullest, and brings the current stage into view. */
function fit(bar: HTMLElement): void {
  const strip = bar.firstElementChild as HTMLElement;
  for (const form of ["", "tight", "tight crowded"]) {
    bar.dataset.form = form;
    if (strip.scrollWidth <= strip.clientWidth) return;
  }
  const pill = strip.querySelector("[aria-current=true]") as HTMLElement;
  strip.scrollLeft = pill.offsetLeft - (strip.clientWidth - pill.offsetWidth) / 2;
}

export function Stages({ store }: { store: Store }) {
  const { document } = store;
  const { graphs, outline } = store.manifest.value;
  const { stage } = store.view.value;
  // A trace has a navigator for its compiles, and the bar has the stages of one.
  const prefix = outline ? `${graphs[stage].path.join(" ")} ` : "";
  const expanded = useSignal(false);
  const bar = useRef<HTMLElement>(null);
  useLayoutEffect(() => {
    if (graphs.length < 2) return;
    const element = bar.current as HTMLElement;
    // Fitting changes sizes, which an observer's own callback may not do.
    let frame = 0;
    const observer = new ResizeObserver(() => (frame = requestAnimationFrame(() => fit(element))));
    observer.observe(element);
    fit(element);
    return () => {
      observer.disconnect();
      cancelAnimationFrame(frame);
    };
  }, [stage, graphs.length, expanded.value]);

  const idle = (index: number) => {
    const change = store.passes.value ? undefined : document.incoming(index);
    return !expanded.value && !outline && index !== stage && !!change && !countsOf(change).length;
  };
  const runs: number[][] = [];
  graphs.forEach(({ path }, index) => {
    if (outline && String(path) !== String(graphs[stage].path)) return;
    const last = runs.at(-1);
    if (last && idle(index) && idle(last[0])) last.push(index);
    else runs.push([index]);
  });
  const all = runs.flat();
  const at = all.indexOf(stage);
  const go = (by: number) => all[at + by] !== undefined && store.step(all[at + by]);
  const passes = store.passes.value;
  return (
    <nav class={passes ? "stages phased" : "stages"} aria-label="Stages" ref={bar}>
      <div class="strip">
        {passes && <Phases store={store} outline={passes} />}
        {(passes ? [] : runs).map(([index, ...rest]) => {
          const change = document.incoming(index);
          const names = [index, ...rest].map((i) => graphs[i].name.replace(prefix, ""));
          return (
            <Fragment key={index}>
              {index > runs[0][0] && <span class="muted">{change?.before === index - 1 ? "›" : "·"}</span>}
              {idle(index) ? (
                <button
                  type="button"
                  class="stage idle"
                  title={names.join(", ")}
                  onClick={() => (expanded.value = true)}
                >
                  {count(names.length, "pass", "passes")}, no change
                </button>
              ) : (
                <button
                  type="button"
                  class="stage"
                  aria-current={index === stage}
                  title={[...countsOf(change), time(graphs[index])].filter(Boolean).join(", ")}
                  onClick={() => store.step(index)}
                >
                  <b>{names[0]}</b> <small>{outline ? "" : note(graphs[index], change)}</small>
                </button>
              )}
            </Fragment>
          );
        })}
      </div>
      <div class="steps">
        <Icon name="previous" label="Previous stage" onClick={() => go(-1)} />
        <label>
          {at + 1} of {all.length} ▾
          <select aria-label="Stage" value={stage} onChange={(e) => store.step(+e.currentTarget.value)}>
            {all.map((index) => (
              <option key={index} value={index}>
                {[graphs[index].name.replace(prefix, ""), note(graphs[index], document.incoming(index))]
                  .filter(Boolean)
                  .join(": ")}
              </option>
            ))}
          </select>
        </label>
        <Icon name="next" label="Next stage" onClick={() => go(1)} />
      </div>
    </nav>
  );
}

function Phases({ store, outline }: { store: Store; outline: Group }) {
  const { stage } = store.view.value;
  const pills = outline.items.flatMap((item) => {
    const stages = (isGroup(item) ? item.all : [item]).filter((pass) => pass.stage !== undefined);
    const shown = stages.find((pass) => pass.stage === stage) ?? stages.at(-1);
    const isQuiet = !isGroup(item) && item.change?.chunk && !countsOf(item.change).length && !item.error;
    return shown && (!isQuiet || shown.stage === stage) ? { item, shown } : [];
  });
  return (
    <>
      {pills.map(({ item, shown }, i) => {
        const [isCurrent, title] = [holds(item, stage), isGroup(item) ? item.title : item.name];
        return (
          <Fragment key={i}>
            {i > 0 && <span class="muted">›</span>}
            <button
              type="button"
              class={shown.error ? "stage failed" : "stage"}
              aria-current={isCurrent}
              title={isGroup(item) ? tally(item.all) : countsOf(item.change).join(", ")}
              onClick={() => store.step(shown.stage as number)}
            >
              <b>{title}</b>{" "}
              <small>
                {[isCurrent && shown.name !== title && shown.name, shown.error && "failed"]
                  .filter(Boolean)
                  .join(" ")}
              </small>
            </button>
          </Fragment>
        );
      })}
    </>
  );
}

/** Chooses the stage on one side of a split view. */
export function StagePicker({ store, pane }: { store: Store; pane: Pane }) {
  const { stage, split } = store.view.value;
  const isMain = pane === store.main;
  const choose = (index: number) =>
    isMain ? store.step(index) : store.change({ split: index }, { reveal: true });
  return (
    <select
      class="picker"
      aria-label={isMain ? "Right stage" : "Left stage"}
      value={isMain ? stage : split}
      onChange={(e) => choose(+e.currentTarget.value)}
    >
      {store.manifest.value.graphs.map(({ name }, index) => (
        <option key={name} value={index}>
          {name}
        </option>
      ))}
    </select>
  );
}
