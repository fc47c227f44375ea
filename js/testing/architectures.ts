/** The wiring of well-known networks, op for op. */

import type { Sketch } from "./graphs";

type Op = (label: string, ...inputs: number[]) => number;
type Chain = (input: number, labels: string) => number;

function build(describe: (op: Op, chain: Chain) => void): Sketch[] {
  const nodes: Sketch[] = [];
  const op: Op = (label, ...inputs) => nodes.push({ label, module: [], inputs }) - 1;
  describe(op, (input, labels) => labels.split(" ").reduce((x, label) => op(label, x), input));
  return nodes;
}

export const ARCHITECTURES = {
  "ResNet-50": build((op, chain) => {
    let x = chain(op("x"), "conv bn relu pool");
    for (const depth of [3, 4, 6, 3]) {
      for (let block = 0; block < depth; block++) {
        const main = chain(x, "conv bn relu conv bn relu conv bn");
        x = op("relu", op("add", main, block ? x : chain(x, "conv bn")));
      }
    }
    chain(x, "pool flatten linear");
  }),

  Inception: build((op, chain) => {
    let x = op("x");
    for (let block = 0; block < 3; block++) {
      const fork = (stem: number) => op("cat", chain(stem, "conv relu"), chain(stem, "conv relu"));
      const branches = [
        chain(x, "conv relu"),
        fork(chain(x, "conv relu")),
        fork(chain(x, "conv relu conv relu")),
      ];
      x = op("cat", ...branches, chain(x, "pool conv relu"));
    }
  }),

  "U-Net": build((op, chain) => {
    const skips = [chain(op("x"), "conv relu conv relu")];
    for (let level = 0; level < 4; level++) skips.push(chain(skips[level], "pool conv relu conv relu"));
    let x = skips.pop() as number;
    for (const skip of skips.reverse()) x = chain(op("cat", skip, op("up", x)), "conv relu conv relu");
  }),

  "A Llama layer": build((op, chain) => {
    const [x, cos, sin, mask] = ["x", "cos", "sin", "mask"].map((name) => op(name));
    const norm = (input: number) => chain(op("mul", input, chain(input, "pow mean add rsqrt")), "to mul");
    const normed = norm(x);
    const [q, k, v] = [0, 1, 2].map(() => chain(normed, "linear view transpose"));
    const [c, s] = [op("unsqueeze", cos), op("unsqueeze", sin)];
    const rotate = (t: number) =>
      op("add", op("mul", t, c), op("mul", op("cat", chain(t, "slice neg"), op("slice", t)), s));
    const [query, key] = [rotate(q), rotate(k)];
    const repeat = (t: number) => chain(t, "unsqueeze expand reshape");
    const attended = op(
      "add",
      x,
      chain(op("sdpa", query, repeat(key), repeat(v), mask), "transpose reshape linear"),
    );
    const inner = norm(attended);
    op("add", attended, op("linear", op("mul", chain(inner, "linear silu"), op("linear", inner))));
  }),
};
