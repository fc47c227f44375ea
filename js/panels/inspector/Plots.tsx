/** Small charts: a histogram, lines over time, and a raster of events. */

import type { ComponentChildren, JSX } from "preact";
import { quantity } from "../../schema/format";
import type { Histogram, Raster, Series } from "../../schema/wire";

interface ChartProps extends JSX.SVGAttributes<SVGSVGElement> {
  title: string;
  /** The extent of the drawing's own coordinates. */
  width: number;
  height: number;
  /** The words under its left end, its middle and its right end. */
  axis: string[];
  children: ComponentChildren;
}

export function Chart({ title, width, height, axis, children, ...rest }: ChartProps) {
  return (
    <figure class="chart">
      <svg
        role="img"
        aria-label={title}
        viewBox={`0 0 ${width} ${height}`}
        preserveAspectRatio="none"
        {...rest}
      >
        {children}
      </svg>
      <figcaption class="muted small">
        {axis.map((text, i) => (
          <span key={i}>{text}</span>
        ))}
      </figcaption>
    </figure>
  );
}

const duration = (seconds: number) => (seconds < 1 ? quantity(seconds * 1000, "ms") : quantity(seconds, "s"));

export function HistogramPlot({ block: { title, low, high, counts } }: { block: Histogram }) {
  const most = Math.max(...counts, 1);
  // A bin that holds anything is seen, however full the others are.
  const bars = counts.map((n, i) => (n ? `M${i} 100h.85v-${Math.max((100 * n) / most, 2)}h-.85z` : ""));
  return (
    <Chart title={title} width={counts.length} height={100} axis={[quantity(low), quantity(high)]}>
      <path d={bars.join("")} class="solid" />
    </Chart>
  );
}

export function SeriesPlot({
  block: { title, seconds, lines, caption },
  colors,
}: {
  block: Series;
  colors: string[];
}) {
  const values = lines.flat().filter((value) => value !== null);
  const [low, high] = values.length ? [Math.min(...values), Math.max(...values)] : [0, 0];
  const y = (value: number) => (high > low ? 97 - (94 * (value - low)) / (high - low) : 50);
  const path = (line: (number | null)[]) =>
    line.map((v, i) => (v === null ? "" : `${line[i - 1] == null ? "M" : "L"}${i} ${y(v)}`)).join("");
  const range = [`${quantity(low)} to ${quantity(high)}`, caption].filter(Boolean).join(" · ");
  return (
    <Chart
      title={title}
      width={Math.max((lines[0]?.length ?? 0) - 1, 1)}
      height={100}
      axis={["0", range, duration(seconds)]}
    >
      {lines.map((line, i) => (
        <path key={i} d={path(line)} stroke={colors[i % colors.length]} />
      ))}
    </Chart>
  );
}

/** The least distance between two neurons' numbers, in pixels, and the height of a chart. */
const [LABEL, HEIGHT] = [10, 72];

export function RasterPlot({ block }: { block: Raster }) {
  const { title, seconds, columns, rows, cells, caption, neurons = [], first } = block;
  const marks = cells.map((cell) => `M${cell % columns} ${Math.floor(cell / columns)}h.9v.85h-.9z`);
  const marked = first == null ? [] : [Math.floor(first / columns)];
  const top = (row: number) => (HEIGHT * (row + 0.5)) / rows;
  const labelled: number[] = [];
  for (const row of neurons.length ? [...marked, rows - 1, ...neurons.keys()] : [])
    if (labelled.every((other) => Math.abs(top(other) - top(row)) >= LABEL)) labelled.push(row);
  return (
    <div class={neurons.length ? "raster" : undefined}>
      {labelled.map((row) => (
        <span
          key={row}
          title={`Neuron ${neurons[row]}`}
          style={{ top: top(row), color: `var(--${row === marked[0] ? "note" : "muted"})` }}
        >
          {neurons[row]}
        </span>
      ))}
      <Chart title={title} width={columns} height={rows} axis={["0", caption ?? "", duration(seconds)]}>
        {first != null && (
          <path
            d={`M${(first % columns) + 0.45} 0v${rows}M0 ${marked[0] + 0.42}h${columns}`}
            stroke="var(--note)"
          >
            <title>First difference</title>
          </path>
        )}
        <path d={marks.join("")} class="solid" />
      </Chart>
    </div>
  );
}
