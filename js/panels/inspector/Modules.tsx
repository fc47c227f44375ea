/** What each module costs, as a treemap and a sortable tree. Python counted it all. */

import { useSignal } from "@preact/signals";
import type { JSX } from "preact";
import { useMemo } from "preact/hooks";
import { className, parameterText, quantity, shortModule } from "../../schema/format";
import type { ModuleRow, ModuleTable } from "../../schema/wire";
import type { Shown } from "../../state/pane";
import type { Store } from "../../state/store";
import { Link, Notes, Section, Some, SortHeader } from "./parts";

/** The title, the unit and the Python name of each figure. The first is a row's third cell. */
const COLUMNS = [
  ["Params", "", "parameters"],
  ["Weights", "B", "weight_bytes"],
  ["FLOPs", "", "flops"],
  ["Results", "B", "activation_bytes"],
  ["Time", "ms", "time_ms"],
];
const [WIDTH, HEIGHT, LABEL] = [360, 190, 15];

const figure = (row: ModuleRow, column: number) => (row[column + 2] ?? 0) as number;
const parentOf = (path: string) => path.slice(0, Math.max(path.lastIndexOf("."), 0));
const isWithin = (path: string | undefined, outer: string) => `${path}.`.startsWith(`${outer}.`);

function text(row: ModuleRow, column: number): string {
  const [, unit, name] = COLUMNS[column];
  if (row[column + 2] === null) return "?";
  return `${row[7].includes(name) ? "≥ " : ""}${(column ? quantity : parameterText)(figure(row, column), unit)}`;
}

export function Modules({ store, shown, table }: { store: Store; shown: Shown; table: ModuleTable }) {
  const [root] = table.rows;
  const order = useSignal({ column: -1, direction: 1 });
  const toggled = useSignal<Map<string, boolean>>(new Map());
  const { column, direction } = order.value;
  const children = useMemo(() => {
    const found = new Map<string, ModuleRow[]>(table.rows.map(([path]) => [path, []]));
    for (const row of table.rows.slice(1)) found.get(parentOf(row[0]))?.push(row);
    return found;
  }, [table]);
  const inside = ([path]: ModuleRow) => children.get(path) ?? [];
  const sorted = (row: ModuleRow, by: number, sign: number) =>
    by < 0 ? inside(row) : inside(row).toSorted((a, b) => sign * (figure(a, by) - figure(b, by)));
  const columns = [...COLUMNS.keys()].filter((i) => root[i + 2] !== null);
  const area = column < 0 ? (columns.find((i) => figure(root, i)) ?? 0) : column;
  const chosen = shown.nodes.length ? shown.graph.module(shown.nodes[0]) : undefined;
  const go = (path: string) => store.goTo(`module:/^${path.replace(/[^\w]/g, "\\$&")}(\\.|$)/`);

  const lines: [ModuleRow, number, boolean][] = [];
  const list = (row: ModuleRow, depth: number, hasMost: boolean) => {
    const [path] = row;
    // A wrapper that holds most of the model starts open, unless it is a list of layers.
    const starts = hasMost && (depth === 0 || (depth < 3 && inside(row).length < 9));
    const isOpen = toggled.value.get(path) ?? (starts || isWithin(chosen && parentOf(chosen), path));
    lines.push([row, depth, isOpen]);
    for (const child of isOpen ? sorted(row, column, direction) : [])
      list(child, depth + 1, figure(child, area) > figure(root, area) / 2);
  };
  list(root, 0, true);

  const tiles: JSX.Element[] = [];
  const classes: unknown[] = [];
  /** Halves the rows by their total, across the longer side. What a module has of its own stays bare. */
  const place = (rows: ModuleRow[], total: number, box: number[]) => {
    const [x, y, width, height] = box;
    const sum = rows.reduce((all, row) => all + figure(row, area), 0);
    if (!sum || Math.min(width, height) < 4) return;
    if (rows.length > 1 || sum < total) {
      let [cut, part] = [0, 0];
      if (sum < total) [cut, part] = [rows.length, sum];
      else while (cut < rows.length - 1 && part < sum / 2) part += figure(rows[cut++], area);
      const share = part / Math.max(total, sum);
      const [w, h] = width > height ? [width * share, 0] : [0, height * share];
      place(rows.slice(0, cut), part, [x, y, w || width, h || height]);
      return place(rows.slice(cut), sum - part, [x + w, y + h, width - w, height - h]);
    }
    const [row] = rows;
    const [path] = row;
    let parts = sorted(row, area, -1);
    // A wrapper round one module gets no frame of its own.
    while (parts.length && figure(parts[0], area) > 0.98 * sum) parts = sorted(parts[0], area, -1);
    const { categories } = store.theme.value;
    if (!classes.includes(row[1])) classes.push(row[1]);
    const isFrame = parts.length > 0 && width > 70 && height > 3 * LABEL;
    tiles.push(
      <button
        type="button"
        tabIndex={-1}
        title={`${path}: ${text(row, area)}`}
        aria-current={isWithin(chosen, path)}
        onClick={() => go(path)}
        style={{
          inset: [y / HEIGHT, 1 - (x + width) / WIDTH, 1 - (y + height) / HEIGHT, x / WIDTH]
            .map((side) => `${100 * side}%`)
            .join(" "),
          "--tone": isFrame ? "var(--muted)" : categories[classes.indexOf(row[1]) % categories.length],
        }}
      >
        {width > 14 && height > LABEL && (isFrame || width > 60 ? shortModule(path) : path.split(".").at(-1))}
        {width > 52 && height > 2 * LABEL && `${isFrame ? " · " : "\n"}${text(row, area)}`}
      </button>,
    );
    if (isFrame) place(parts, sum, [x + 2, y + LABEL, width - 4, height - LABEL - 2]);
  };
  place(sorted(root, area, -1), figure(root, area), [0, 0, WIDTH, HEIGHT]);

  const headline = [root[2] && `${text(root, 0)} parameters`, root[4] && `${text(root, 2)} FLOPs`];
  return (
    <Section
      title="Modules"
      aside={headline.filter(Boolean).join(" · ") || (root[3] ? `${text(root, 1)} of weights` : "")}
    >
      {tiles.length > 1 && (
        <div class="treemap" role="img" aria-label={`Modules by ${COLUMNS[area][0]}`}>
          {tiles}
        </div>
      )}
      <table aria-label="Modules" class="modules">
        <SortHeader
          titles={["Module", ...columns.map((i) => COLUMNS[i][0])]}
          column={columns.indexOf(column) + 1}
          direction={direction}
          sort={(i, to) => (order.value = { column: columns[i - 1] ?? -1, direction: i ? to : 1 })}
        />
        <tbody>
          <Some items={lines} first={200} inTable>
            {([row, depth, isOpen]) => (
              <tr key={row[0]} aria-current={row[0] === chosen}>
                <td style={{ paddingLeft: 6 * depth }}>
                  <button
                    type="button"
                    aria-label={`Inside ${row[0]}`}
                    aria-expanded={isOpen}
                    disabled={!inside(row).length}
                    onClick={() => (toggled.value = new Map(toggled.value).set(row[0], !isOpen))}
                  >
                    {isOpen ? "▾" : "▸"}
                  </button>
                  {depth ? (
                    <Link title={`${row[0]} ${className(row[1])}`} onClick={() => go(row[0])}>
                      {row[0].split(".").at(-1)}
                    </Link>
                  ) : (
                    "all"
                  )}
                </td>
                {columns.map((i) => (
                  <td key={i}>{text(row, i)}</td>
                ))}
              </tr>
            )}
          </Some>
        </tbody>
      </table>
      <Notes notes={table.notes} />
    </Section>
  );
}
