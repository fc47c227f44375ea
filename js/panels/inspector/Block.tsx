/** The general blocks that a reader attaches to a node or to a graph. */

import type { ComponentChildren } from "preact";
import type { Summary, Table } from "../../schema/wire";
import type { Store } from "../../state/store";
import { HistogramPlot, RasterPlot, SeriesPlot } from "./Plots";
import { Link, Row, Section, Some } from "./parts";

interface Props {
  store: Store;
  block: Summary["tables"][number];
  /** A node's tables are lists of facts, unless they have a header. A graph's are columns of figures. */
  ofNode?: boolean;
  /** A figure beside its title, and a picture above it. */
  aside?: string;
  children?: ComponentChildren;
}

/** A cell with more characters than this holds words, which may wrap. */
const FIGURE = 20;

export function Block({ store, block, ofNode, aside, children }: Props) {
  return (
    <Section title={block.title} aside={aside}>
      {children}
      {block.type === "code" && <pre class="lines">{block.text}</pre>}
      {block.type === "table" &&
        (ofNode && !block.header?.length ? (
          <Facts table={block} />
        ) : (
          <Figures store={store} table={block} first={ofNode ? 12 : 5} />
        ))}
      {block.type === "histogram" && <HistogramPlot block={block} />}
      {block.type === "series" && <SeriesPlot block={block} colors={store.theme.value.categories} />}
      {block.type === "raster" && <RasterPlot block={block} />}
    </Section>
  );
}

function Facts({ table }: { table: Table }) {
  return (
    <Some items={table.rows} first={20}>
      {([name, value, aside], i) => (
        <Row key={i} name={name} aside={aside}>
          {value}
        </Row>
      )}
    </Some>
  );
}

function Figures({
  store,
  table: { title, header = [], rows, queries = [] },
  first,
}: {
  store: Store;
  table: Table;
  first: number;
}) {
  return (
    <table aria-label={title}>
      <thead>
        <tr>
          {header.map((text, i) => (
            <th key={i}>{text}</th>
          ))}
        </tr>
      </thead>
      <tbody>
        <Some items={rows} first={first} inTable>
          {([name, ...cells], row) => (
            <tr key={row} style={name?.startsWith("≠") ? { fontWeight: "bold" } : undefined}>
              <td>{queries[row] ? <Link onClick={() => store.goTo(queries[row])}>{name}</Link> : name}</td>
              {cells.map((cell, i) => (
                <td key={i} style={cell.length > FIGURE ? { whiteSpace: "normal" } : undefined}>
                  {cell}
                </td>
              ))}
            </tr>
          )}
        </Some>
      </tbody>
    </table>
  );
}
