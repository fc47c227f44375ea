/** The panel on the right: the findings, and tabs under them. */

import type { Store } from "../../state/store";
import { TABS } from "../../state/view";
import { CodeTab } from "./CodeTab";
import { EdgeTab } from "./EdgeTab";
import { Findings } from "./Findings";
import { Grip, NARROWEST, WIDEST } from "./Grip";
import { NodeTab } from "./NodeTab";
import { painted, useLoaded } from "./parts";
import { SourceTab } from "./SourceTab";
import { SummaryTab } from "./SummaryTab";

export function Inspector({ store }: { store: Store }) {
  const tab = store.tab.value;
  const shown = tab === "Summary" ? store.main.shown.value : store.inspected.value;
  const width = store.inspector.value;
  // The first picture does not wait for the summary.
  const settled = useLoaded(store, async () => shown && painted().then(() => true), [!shown]);
  const wanted = shown && tab !== "Summary" ? shown.stage : -1;
  const details = useLoaded(store, async () => (wanted < 0 ? undefined : store.document.details(wanted)), [
    wanted,
  ]);
  const onKeyDown = (event: KeyboardEvent) => {
    const step = { ArrowLeft: TABS.length - 1, ArrowRight: 1 }[event.key];
    if (!step) return;
    const next = (TABS.indexOf(tab) + step) % TABS.length;
    store.tab.value = TABS[next];
    ((event.currentTarget as Element).children[next] as HTMLElement).focus();
  };
  return (
    <section
      class="inspector"
      role="region"
      aria-label="Inspector"
      style={width ? { "--width": `clamp(${NARROWEST}px, ${width}px, ${WIDEST * 100}%)` } : {}}
    >
      <Grip store={store} />
      <Findings store={store} />
      <div role="tablist" onKeyDown={onKeyDown}>
        {TABS.map((name) => (
          <button
            type="button"
            role="tab"
            key={name}
            aria-selected={name === tab}
            tabIndex={name === tab ? 0 : -1}
            onClick={() => (store.tab.value = name)}
          >
            {name}
          </button>
        ))}
      </div>
      <div role="tabpanel" aria-label={tab} tabIndex={-1} class={tab.toLowerCase()}>
        {shown?.edge && tab === "Node" && <EdgeTab store={store} shown={shown} />}
        {shown && !shown.edge && tab === "Node" && <NodeTab store={store} shown={shown} details={details} />}
        {shown && tab === "Summary" && settled && <SummaryTab store={store} shown={shown} />}
        {shown && tab === "Code" && details && <CodeTab store={store} shown={shown} details={details} />}
        {shown && tab === "Source" && details && <SourceTab store={store} shown={shown} details={details} />}
      </div>
    </section>
  );
}
