/** The user's own lines. A click on a line selects the nodes that it made. */

import { useMemo } from "preact/hooks";
import type { Details } from "../../schema/details";
import { baseName, count } from "../../schema/format";
import type { Frame } from "../../schema/wire";
import { lineQuery } from "../../state/query";
import type { Store } from "../../state/store";
import type { NodeProps } from "./NodeTab";
import { Link, Section, Some } from "./parts";

/** A file's name and line. It is a link where the host can open the file, or there is something `otherwise`. */
export function Place({ store, frame, otherwise }: { store: Store; frame: Frame; otherwise?: () => void }) {
  const [[file, line], { openSource }] = [frame, store];
  const text = baseName(file) + (line ? `:${line}` : "");
  const follow = openSource ? () => openSource(frame) : otherwise;
  return follow ? (
    <Link title={file} onClick={follow}>
      {text}
    </Link>
  ) : (
    <span title={file}>{text}</span>
  );
}

/** The frame of a place such as "net.py:12". */
export function frameAt(where: string, code = ""): Frame {
  const [, file = where, line = 0] = /^(.*):(\d+)$/.exec(where) ?? [];
  return [file, Number(line), "", code];
}

interface LinesProps {
  frame: Frame;
  details: Details;
  around: number;
  /** How many ops each line made, and what a click on one does. */
  made?: (line: number) => number;
  choose?: (line: number, text: string) => void;
}

export function Lines({ frame: [file, line, , code], details, around, made, choose }: LinesProps) {
  const known = Object.hasOwn(details.lines, file) ? details.lines[file] : {};
  const lines = Array.from({ length: 2 * around + 1 }, (_, i) => line - around + i)
    .map((at) => [at, known[at] ?? (at === line ? code : undefined)] as const)
    .filter(([, text]) => text !== undefined) as [number, string][];
  const indent = Math.min(...lines.map(([, text]) => (text.trim() ? text.search(/\S/) : 99)));
  return (
    <div class="lines">
      {lines.map(([at, text]) => (
        <button
          type="button"
          key={at}
          class="line"
          aria-current={at === line}
          disabled={made ? !made(at) : !choose}
          title={made?.(at) ? count(made(at), "op") : undefined}
          onClick={() => choose?.(at, text.trim())}
        >
          <span class="number">{at}</span>
          {text.slice(indent)}
        </button>
      ))}
    </div>
  );
}

export function SourceTab({ store, shown, details }: Omit<Required<NodeProps>, "node">) {
  const { graph, flow } = shown;
  const byLine = useMemo(() => {
    const result = new Map<string, { frame: Frame; nodes: number[] }>();
    for (const node of flow.nodes) {
      for (const frame of details.frames(node)) {
        const key = `${frame[0]}:${frame[1]}`;
        if (!result.has(key)) result.set(key, { frame, nodes: [] });
        const { nodes } = result.get(key) as { nodes: number[] };
        if (nodes.at(-1) !== node) nodes.push(node);
      }
    }
    return result;
  }, [flow, details]);
  if (!byLine.size)
    return <p class="muted">This graph has no stack traces. Its source kept none, or they were left out.</p>;

  const node = shown.nodes.at(-1);
  const own = node === undefined ? [] : [...details.frames(node)].reverse();
  const choose = async (file: string, line: number) => {
    const { nodes } = byLine.get(`${file}:${line}`) as { nodes: number[] };
    // Every layer ran this line. The nearest is the one that the user is looking at.
    const nearest = nodes.reduce((a, b) => (Math.abs(b - (node ?? 0)) < Math.abs(a - (node ?? 0)) ? b : a));
    await store.find(lineQuery(baseName(file), line));
    store.select([nearest], shown.stage);
  };
  const all = [...byLine.values()]
    .map(({ frame }) => frame)
    .sort((a, b) => (a[0] === b[0] ? a[1] - b[1] : a[0] < b[0] ? -1 : 1));
  const lines = (frame: Frame, around: number) => (
    <Lines
      key={`${frame[0]}:${frame[1]}`}
      frame={frame}
      details={details}
      around={around}
      made={(at) => byLine.get(`${frame[0]}:${at}`)?.nodes.length ?? 0}
      choose={(at) => choose(frame[0], at)}
    />
  );
  if (own.length) {
    return (
      <>
        {own.map((frame, i) => (
          <Section key={i} title={frame[2]} aside={<Place store={store} frame={frame} />}>
            {lines(frame, i ? 2 : 4)}
          </Section>
        ))}
      </>
    );
  }
  return (
    <div class="index">
      {node !== undefined && <p class="muted">{graph.name(node)} has no stack trace.</p>}
      {[...new Set(all.map(([file]) => file))].map((file) => (
        <Section key={file} title="File" aside={<Place store={store} frame={[file, 0, "", ""]} />}>
          <Some items={all.filter((frame) => frame[0] === file)} first={100}>
            {(frame) => lines(frame, 0)}
          </Some>
        </Section>
      ))}
    </div>
  );
}
