import { expect, test } from "vitest";
import { type Sketch, sceneOf } from "../testing/graphs";
import { foldsAt } from "./folds";
import type { Group } from "./group";
import { openingView, READABLE } from "./opening";
import { allSpots } from "./picture";
import { buildNow } from "./scene";

/** Writes a graph in which each op takes the one before it, unless it is given other inputs. */
class Model {
  readonly nodes: Sketch[] = [];

  op(label: string, path = "", rest: Partial<Sketch> = {}): number {
    const inputs = this.nodes.length ? [this.nodes.length - 1] : [];
    return this.nodes.push({ label, module: path ? path.split("/") : [], inputs, ...rest }) - 1;
  }

  /** Adds layers of a linear and a norm. `vary` gives what is particular to each layer's norm. */
  layers(
    count: number,
    vary: (layer: number, linear: number) => Partial<Sketch> = () => ({}),
    list = "layers",
  ): this {
    for (let i = 0; i < count; i++) {
      const own = vary(i, this.nodes.length);
      this.op("linear", `${list}.${i}`, { weighted: true, size: own.size });
      this.op("norm", `${list}.${i}`, own);
    }
    return this;
  }

  /** Each closed group of the outermost picture, with its badges. */
  cards(): string[] {
    const { boxes } = buildNow(sceneOf(this.nodes).build(foldsAt(0)));
    return boxes
      .filter(({ face }) => face.shape === "group")
      .map(({ face }) => [face.title, face.left?.text, face.right?.text].filter(Boolean).join(" | "));
  }
}

function started(): Model {
  const model = new Model();
  model.op("embedding", "", { weighted: true });
  return model;
}

test("a layer that differs in one argument stands apart, and says in which", () => {
  const model = started().layers(6, (i) => ({ settings: { eps: i === 2 ? "0.1" : "1e-05" } }));
  expect(model.cards()).toEqual(["layers.0 – 1", "layers.2 | differs: eps", "layers.3 – 5"]);
  const [{ text }] = sceneOf(model.nodes).tree.around(5)[0].differences;
  expect(text).toBe("eps is 0.1, not 1e-05");
});

test("the odd layer is marked, and not the lone usual one beside it", () => {
  const model = started().layers(5, (i) => (i === 1 ? { label: "relu" } : {}));
  expect(model.cards()).toEqual(["layers.0", "layers.1 | differs: +relu, no norm", "layers.2 – 4"]);
});

test("an argument that is different in every layer leaves them one stack", () => {
  const model = started().layers(5, (i) => ({ settings: { index: `${i}` } }));
  expect(model.cards()).toEqual(["layers.0 – 4 | varies: index"]);
});

test("layers that read another mask are the ones marked", () => {
  const model = new Model();
  const masks = ["near", "all"].map((label) => model.op(label, "", { inputs: [] }));
  model.op("embedding", "", { weighted: true, inputs: [] });
  model.layers(8, (i, linear) => ({ inputs: [linear, masks[+(i % 4 === 3)]] }));
  expect(model.cards()).toEqual([
    "layers.0 – 2",
    "layers.3 | differs: x",
    "layers.4 – 6",
    "layers.7 | differs: x",
  ]);
});

test("two layers that each start from an empty state of their own do not differ", () => {
  const model = new Model();
  const states = [0, 1].map(() =>
    model.op("detach", "", { inputs: [model.op("zeros", "", { inputs: [] })] }),
  );
  model.op("embedding", "", { weighted: true, inputs: [] });
  model.layers(2, (i, linear) => ({ inputs: [linear, states[i]] }));
  expect(model.cards()).toEqual(["layers.0 – 1"]);
});

test("one wider layer among equal ones stands apart", () => {
  const model = started().layers(6, (i) => ({ size: i === 2 ? 256 : 64 }));
  expect(model.cards()).toEqual(["layers.0 – 1", "layers.2 | differs: sizes", "layers.3 – 5"]);
});

test("layers that differ only in sizes are one stack, whose top layer is joined to its border", () => {
  const model = started().layers(4, (i) => ({ size: 8 << i, settings: { groups: `${8 << i}` } }));
  model.op("head");
  expect(model.cards()).toEqual(["layers.0 – 3 | varies: sizes"]);
  const folds = foldsAt(1);
  folds.page.set("/layers.*[]", 2);
  const { frame } = buildNow(sceneOf(model.nodes).build(folds)).boxes[1];
  expect(frame?.badges?.right?.text).toBe("sizes of layers.2");
  expect(frame?.boxes.flatMap(({ face, chips }) => [...face.rows, ...chips].map(({ text }) => text))).toEqual(
    ["2×32"],
  );
});

test("blocks of two near kinds that take turns are one stack, which marks the fewer", () => {
  const model = started();
  [..."-+-++-+++-++-"].forEach((kind, i) => {
    model.op("conv", `blocks.${i}`, { weighted: true });
    model.op("norm", `blocks.${i}`);
    if (kind === "+") model.op("add", `blocks.${i}`);
  });
  expect(model.cards()).toEqual(["blocks.0 – 12 | 5 differ: no add"]);
});

test("the calls of the model in a decoding loop are one stack, though they are not alike", () => {
  const model = started();
  for (let call = 0; call < 5; call++) {
    const own = { call, size: 8 + call };
    if (!call) model.op("fill_cache", "/attention", own);
    model.op("linear", "/attention", { ...own, weighted: true });
    model.op("softmax", "/attention", own);
    model.op("linear", "/head", { ...own, weighted: true });
    model.op("argmax");
    model.op("cat", "", own);
  }
  const { tree } = sceneOf(model.nodes);
  const [, stack, ...rest] = tree.children(tree.root) as Group[];
  expect([stack.title, stack.layers.map(({ ops }) => ops.length), rest]).toEqual([
    "Block, 5 calls",
    [6, 5, 5, 5, 5],
    [],
  ]);
});

test("a cell of one op folds with what each step feeds it, but a shared activation does not", () => {
  const [loop, chain] = [started(), started()];
  for (let call = 0; call < 5; call++) {
    loop.op("select");
    loop.op("gru_cell", "cell", { call, weighted: true });
    chain.op("linear", `fc${call}`, { weighted: true });
    chain.op("relu", "act", { call });
  }
  const { boxes } = buildNow(sceneOf(loop.nodes).build(foldsAt(0)));
  expect(boxes.map(({ face }) => face.caption)).toEqual(["", "Block · 5 × 2 ops"]);
  expect(chain.cards()).toEqual([]);
});

test("the layers that each step of a loop calls are compared too", () => {
  const model = started();
  for (let call = 0; call < 4; call++) {
    for (let i = 0; i < 3; i++) {
      model.op("linear", `cells.${i}`, { call, weighted: true });
      model.op("norm", `cells.${i}`, { call, settings: { eps: i === 2 ? "0.1" : "0.2" } });
    }
  }
  const { frame } = buildNow(sceneOf(model.nodes).build(foldsAt(1))).boxes[1];
  expect(frame?.boxes.map(({ face }) => face.left?.text ?? face.title)).toEqual([
    "cells.0 – 1",
    "differs: eps",
  ]);
});

test("the first view opens what holds the weights, and leaves more numerous mask ops closed", () => {
  const model = new Model();
  for (let i = 0; i < 20; i++) model.op(`mask${i}`);
  model.op("embedding", "", { weighted: true, inputs: [] });
  for (let i = 0; i < 20; i++) model.op(`mask${i}`, "", { inputs: [i ? model.nodes.length - 1 : 19] });
  model.op("add", "encoder", { inputs: [20, 40] });
  model.layers(22, undefined, "encoder/layers").op("head");
  const { picture } = buildNow(openingView(sceneOf(model.nodes), 900, 500));
  const groups = [...allSpots(picture)].filter(({ box }) => typeof box.child !== "number");
  expect(Object.fromEntries(groups.map(({ box }) => [box.face.title, !!box.frame]))).toEqual({
    "input setup": false,
    encoder: true,
    "layers.0 – 21": true,
  });
  expect(groups.find(({ box }) => !box.frame)?.box.face.caption).toBe("40 ops");
  expect(picture.height * READABLE).toBeLessThan(500);
});

test("a remark is no problem, and an error is named on the group that hides it", () => {
  const noted = (severity: "info" | "error") =>
    started().layers(4, (i) => (i === 3 ? { note: { title: "Raised", text: "", severity } } : {}));
  expect(noted("info").cards()).toEqual(["layers.0 – 3"]);
  expect(noted("error").cards()).toEqual(["layers.0 – 2", "layers.3 | ! Raised"]);
});
