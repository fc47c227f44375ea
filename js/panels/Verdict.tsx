/** Whether a run found that the pipeline kept the numbers, with one click to the stage and node to blame. */

import { count } from "../schema/format";
import type { StageVerdict } from "../schema/wire";
import type { Store } from "../state/store";

/** For each state: its colour in the theme, and its words. */
export const RULINGS: Record<StageVerdict["state"], [string, string]> = {
  reference: ["unknown", "The reference"],
  agrees: ["delegated", "Numbers agree"],
  differs: ["note", "Numbers differ"],
  failed: ["note", "Failed to run"],
  skipped: ["partial", "Not checked"],
};

const PILL = {
  borderColor: "currentColor",
  borderRadius: 6,
  maxWidth: "45%",
  overflow: "hidden",
  textOverflow: "ellipsis",
};

export async function goToBlamed(store: Store, stage: number): Promise<void> {
  const { document } = store;
  const id = document.manifest.graphs[stage].ruling?.node;
  const node = id && document.holds(stage) ? (await document.graph(stage)).find(id) : undefined;
  await (node === undefined ? store.step(stage) : store.select([node], stage));
  store.tab.value = node === undefined ? "Summary" : "Node";
}

export function Verdict({ store }: { store: Store }) {
  const { graphs } = store.manifest.value;
  const stages = (...states: unknown[]) =>
    graphs.flatMap(({ ruling }, stage) => (states.includes(ruling?.state) ? stage : []));
  const [bad] = stages("differs", "failed", "skipped");
  const references = stages("reference");
  // A stage that was taken from another Document may agree with a reference that is not here.
  const agreeing = stages("agrees").filter((stage) =>
    store.document.ancestors(stage).some((other) => references.includes(other)),
  );
  const stage = bad ?? agreeing.at(-1) ?? references[0];
  const { ruling, name } = graphs[stage] ?? {};
  if (!ruling) return null;
  const [tone, words] = RULINGS[ruling.state];
  const unrun = graphs.length - agreeing.length - references.length;
  const detail =
    bad === undefined
      ? unrun > 0 && `${count(unrun, "stage")} not run`
      : [name, ruling.node?.split("/").pop()].filter(Boolean).join(" › ");
  return (
    <button
      type="button"
      class="stage"
      style={{ ...PILL, color: `var(--${tone})` }}
      title={`${name}: ${ruling.text}`}
      onClick={() => goToBlamed(store, stage)}
    >
      <b>{ruling.state === "reference" ? "No stages compared" : words}</b> <small>{detail}</small>
    </button>
  );
}
