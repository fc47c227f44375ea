import { expect, test } from "vitest";
import { solve } from "./solve";

type Sketch = [row: number, width: number];

/** The first edges are the main path. An edge is its two boxes, and where it enters the second. */
function laidOut(boxes: Sketch[], main: number[][], side: number[][]) {
  const edges = [...main, ...side];
  const each = (value: number) => boxes.map(() => value);
  return solve({
    row: boxes.map(([row]) => row),
    width: boxes.map(([, width]) => width),
    height: boxes.map(([, width]) => (width ? 28 : 0)),
    beside: each(0),
    below: each(0),
    mouth: each(0),
    mass: each(1),
    from: edges.map(([from]) => from),
    to: edges.map(([, to]) => to),
    net: edges.map((_, i) => i),
    leave: edges.map(() => 0),
    enter: edges.map(([, , at = 0]) => at),
    minor: edges.map((_, i) => +(i >= main.length)),
  });
}

test("two open groups lie one over the other, though the main path must bend for it", () => {
  const [embedding, setup, layer]: Sketch[] = [
    [0, 100],
    [0, 900],
    [1, 900],
  ];
  const { width } = laidOut([embedding, setup, layer], [[0, 2, 300]], [[1, 2, 400]]);
  expect(width).toBeLessThan(1100);
});

test("a side input comes into a group beside the main path, and not above its far end", () => {
  const [port, mask, norm, attention]: Sketch[] = [
    [0, 0],
    [0, 0],
    [1, 100],
    [2, 1200],
  ];
  const { x } = laidOut(
    [port, mask, norm, attention],
    [
      [0, 2],
      [2, 3, -400],
    ],
    [[1, 3, 550]],
  );
  expect(x[0]).toBe(x[2]);
  expect(Math.abs(x[1] - x[0])).toBeLessThan(100);
});
