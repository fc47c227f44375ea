/** One click to a node that failed, to the first with a NaN, or to the first whose error is past a tolerance. */

import { useSignal } from "@preact/signals";
import { useMemo } from "preact/hooks";
import type { Overlay } from "../schema/document";
import { problemsOf } from "../schema/graph";
import type { Staged } from "../state/staging";
import type { Store } from "../state/store";
import { useLoaded } from "./inspector/parts";

interface Props {
  store: Store;
  shown: Staged;
}

export function Alarms({ store, shown }: Props) {
  const entries = store.manifest.value.graphs[shown.stage].overlays;
  const load = () =>
    Promise.all(entries.filter(({ alarm }) => alarm != null).map((entry) => store.document.overlay(entry)));
  const overlays = useLoaded(store, load, [entries]) ?? [];
  const failed = useMemo(() => shown.graph.errors(), [shown.graph]);
  return (
    <>
      {failed.length > 0 && (
        <span class="alarm">
          <button type="button" onClick={() => store.cycle(failed, 1)}>
            {problemsOf(shown.graph.mark(failed[0]))[0].title}
          </button>
        </span>
      )}
      {overlays.map((overlay) => (
        <Alarm key={`${overlay.name} ${overlay.alarm}`} store={store} shown={shown} overlay={overlay} />
      ))}
    </>
  );
}

function Alarm({ store, shown, overlay: { name, alarm, values } }: Props & { overlay: Overlay }) {
  const limit = useSignal(alarm as number);
  const past = (node: number) => values.has(node) && !((values.get(node) as number) <= limit.value);
  const first = shown.flow.nodes.find(past) ?? [...values.keys()].find(past);
  if (first === undefined && !alarm) return null;
  const go = async () => {
    await store.change({ color: name });
    store.select([first as number]);
  };
  return (
    <span class="alarm">
      <button type="button" disabled={first === undefined} onClick={go}>
        {!alarm
          ? `First ${name.replace("nan_count", "NaN").replace("_", " ")}`
          : `${first === undefined ? "No" : "First"} ${name} above`}
      </button>
      {!!alarm && (
        <input
          aria-label={`Tolerance of ${name}`}
          defaultValue={alarm.toExponential()}
          onInput={(e) => (limit.value = Number(e.currentTarget.value) || 0)}
        />
      )}
    </span>
  );
}
