/** The keys and the search filters. */

import type { Store } from "../state/store";
import { Icon } from "./Icon";
import { BINDINGS } from "./keys";

const FILTERS = [
  ["/conv\\d/", "A regular expression"],
  ["op:mm", "By operator"],
  ["kind:attention", "By kind of work"],
  ["module:mlp", "By module path or class"],
  ["dtype:i8", "By dtype"],
  ["shape:2x*x64", "By shape"],
  ["is:fallback", "By status, change, role or category"],
  ["is:removed", "Nodes of the baseline that are gone"],
  ["flops>1e6", "By a value in any overlay"],
  ["model.py:42", "By source line"],
  ["-is:assert", "All but what a term finds"],
];

export function Help({ store }: { store: Store }) {
  if (!store.help.value) return null;
  const keys = BINDINGS.map(({ keys, label, help }) => [label ?? keys.join(" "), help]);
  const list = (rows: string[][]) => (
    <dl>
      {rows.map(([key, text]) => (
        <div key={key}>
          <dt>
            <kbd>{key}</kbd>
          </dt>
          <dd>{text}</dd>
        </div>
      ))}
    </dl>
  );
  return (
    <div class="popup help" role="dialog" aria-label="Help">
      <Icon name="close" label="Close help" onClick={() => (store.help.value = false)} />
      <h3>Keys</h3>
      {list([["Drag", "Pan"], ["Ctrl + scroll", "Zoom"], ["Ctrl + click", "Add to the selection"], ...keys])}
      <h3>Search</h3>
      {list(FILTERS)}
    </div>
  );
}
