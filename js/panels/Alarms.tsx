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
  const refused = useSignal(false);
  const take = (text: string) => {
    refused.value = !(text.trim() && Number(text) >= 0);
    if (!refused.value) limit.value = Number(text);
  };
  // A stage that stopped has no errors past that point, which does not make it right.
  const { state } = store.manifest.value.graphs[shown.stage].ruling ?? {};
  const none =
    name === "max_abs_error" && (state === "failed" || state === "skipped") ? "Not checked for" : "No";
  const past = (node: number) => values.has(node) && !((values.get(node) as number) <= limit.value);
  const first = shown.flow.nodes.find(past) ?? [...values.keys()].find(past);
  if (first === undefined && !alarm) return null;
  const go = async () => {
    await store.change({ color: name });
    store.select([first as number]);
  };
  return (
    <span class="alarm">
      <button type="button" disabled={first === undefined || refused.value} onClick={go}>
        {!alarm
          ? `First ${name.replace("nan_count", "NaN").replace("_", " ")}`
          : `${first === undefined ? none : "First"} ${name} above`}
      </button>
      {!!alarm && (
        <input
          aria-label={`Tolerance of ${name}`}
          defaultValue={alarm.toExponential()}
          aria-invalid={refused.value}
          onInput={(e) => take(e.currentTarget.value)}
        />
      )}
      {refused.value && (
        <span class="warned" role="alert">
          {" Enter a number that is 0 or more."}
        </span>
      )}
    </span>
  );
}
