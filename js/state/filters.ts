/** What each term of a query means. `fxviz/search/filters.py` has the same rules. */

import { CHANGED, type Change, describe, opsAmong } from "../schema/change";
import type { Details } from "../schema/details";
import type { Overlay } from "../schema/document";
import { className, shortDtype } from "../schema/format";
import { type Graph, problemsOf } from "../schema/graph";
import type { Value } from "../schema/wire";
import { isQuoted, numberOf, QueryError, type Term, unquoted } from "./query";

type Test = (node: number) => boolean;
type Matcher = (text: string) => boolean;

/** The graph that is searched, and what the terms need to know about it. */
export interface Subject {
  graph: Graph;
  /** Those of its overlays that the terms may read. */
  overlays: Overlay[];
  /** The overlay on show. */
  shown?: Overlay;
  details?: Details;
  /** The change since the baseline. `graph` is its `before` in a search for removed nodes. */
  since?: { change: Change; before: Graph; after: Graph };
  /** Set once an `op:` term has matched only a part of some ops' names. */
  near?: boolean;
}

/** What code writes before an operator's name, and a target leaves out. */
const NAMESPACE = /^("?)(?:torch\.ops|exir_ops\.edge)\.(?=\w)/;
/** Ops whose names are a part of other ops' names. `op:mm` never means `addmm`. */
const WHOLE_NAMES =
  "mm bmm mv dot add sub mul div sum mean max min exp log sin cos tan abs sqrt relu elu cat t eq ne le lt ge gt";
const STATUSES = ["delegated", "fallback", "partial", "unknown"];
const ROLES = ["input", "parameter", "buffer", "constant", "mutation", "output"];
const OTHER_WORDS = ["changed", "problem", "assert", "weight", "weighted", "unused", "float"];
const WORDS: string[] = [...STATUSES, ...CHANGED, ...ROLES, ...OTHER_WORDS];

/** Text that finds nothing as it stands may be a regular expression without its slashes. */
export function testOf(given: Term, subject: Subject): Test {
  const { filter } = given;
  const pattern = ["", "op"].includes(filter) ? given.pattern.replace(NAMESPACE, "$1") : given.pattern;
  const term = { ...given, pattern };
  const textual = ["", "op", "module", "kind", "value", "rewrite"].includes(filter);
  if (!textual) return exactTest(term, subject);
  const test = textTest(term, subject, matcher(pattern));
  if (!/^(?!["/]).*[\\^$*+?|[(]/.test(pattern) || subject.graph.all().some(test)) return test;
  try {
    return textTest(term, subject, matcher(`/${pattern}/`));
  } catch {
    return test;
  }
}

/** Quotes ask for the whole text, and slashes for a regular expression. */
function matcher(pattern: string): Matcher {
  if (isQuoted(pattern)) {
    const whole = unquoted(pattern);
    return (text) => text === whole;
  }
  const lower = pattern.toLowerCase();
  if (!pattern.startsWith("/")) return (text) => text.toLowerCase().includes(lower);
  try {
    const expression = new RegExp(pattern.slice(1, -1), "i");
    return (text) => expression.test(text);
  } catch (error) {
    const cause = (error as Error).message.split(": ").pop();
    throw new QueryError(`${pattern} is not a regular expression: ${cause}. Correct it, or use quotes.`);
  }
}

function textTest({ filter, pattern }: Term, subject: Subject, matches: Matcher): Test {
  const { graph, shown, since } = subject;
  switch (filter) {
    case "op":
      return opTest(subject, pattern, matches);
    case "module":
      return moduleTest(graph, pattern, matches);
    case "kind":
      return (node) => matches(graph.look(node).family ?? "");
    case "value":
      return among(shown ? [shown] : categoriesOf(subject), matches);
    case "rewrite": {
      // One node stands for each rewrite, so that there are as many matches as rewrites.
      const links = since?.change.links.filter(
        (link) =>
          !["kept", "wiring"].includes(link.kind) && matches(describe(link, since.before, since.after)),
      );
      const later = graph === since?.after;
      const ends = new Set(links?.map((link) => opsAmong(graph, later ? link.after : link.before).at(-1)));
      return (node) => ends.has(node);
    }
    default:
      return (node) =>
        matches(graph.name(node)) ||
        matches(graph.op(node).target) ||
        matches(graph.look(node).label) ||
        matches(graph.module(node));
  }
}

function exactTest(term: Term, subject: Subject): Test {
  const { graph, details } = subject;
  const text = unquoted(term.pattern);
  switch (term.filter) {
    case "file": {
      const path = (file: string) => `/${file.replaceAll("\\", "/").replace(/^\.?\//, "")}`;
      const end = path(term.subject as string);
      return (node) =>
        !!details?.frames(node).some(([file, line]) => (!text || line === +text) && path(file).endsWith(end));
    }
    case "in":
      return (node) => graph.module(node) === text;
    case "dtype":
      return (node) => graph.outputs(node).some((value) => hasDtype(value, text, isQuoted(term.pattern)));
    case "shape":
      return shapeTest(graph, text);
    case "is":
      return wordTest(text.toLowerCase(), subject);
    case "has":
      return text === "status"
        ? (node) => !!graph.mark(node).status
        : among(named(text, subject), () => true);
    default:
      return comparisonTest(term, subject);
  }
}

function categoriesOf({ overlays }: Subject): Overlay[] {
  return overlays.filter(({ combine }) => combine === "count");
}

/** Whether a node has a value that matches in one of some overlays. */
function among(overlays: Overlay[], matches: Matcher): Test {
  return (node) => overlays.some(({ values }) => values.has(node) && matches(String(values.get(node))));
}

/** The overlay of this name. A graph lacks a built-in one only if no node has a value in it. */
function named(name: string, { graph, overlays }: Subject): Overlay[] {
  const known = new Set([
    "flops",
    "bytes",
    "flops_unknown",
    "bytes_unknown",
    ...graph.entry.overlays.map((overlay) => overlay.name),
  ]);
  if (!known.has(name))
    throw new QueryError(`There is no overlay “${name}”. Use one of ${[...known].join(", ")}.`);
  return overlays.filter((overlay) => overlay.name === name);
}

function comparisonTest(term: Term, subject: Subject): Test {
  const { filter: sign } = term;
  const [overlay] = named(term.subject as string, subject);
  const isText = overlay ? overlay.combine === "count" : term.subject?.endsWith("_unknown");
  if (isText && /[<>]/.test(sign))
    throw new QueryError(`The overlay “${term.subject}” holds text, which has no order. Use = or !=.`);
  const wanted = isText ? unquoted(term.pattern) : numberOf(term);
  return (node) => {
    const value = overlay?.values.get(node);
    if (value === undefined) return false;
    if (sign === "!=") return value !== wanted;
    return value === wanted
      ? sign.endsWith("=")
      : sign[0] === "<"
        ? value < wanted
        : sign[0] === ">" && value > wanted;
  };
}

export function isCall(graph: Graph, node: number): boolean {
  return !["input", "weight", "body"].includes(graph.look(node).form);
}

/** An op's whole name comes first. Only where no op has that name does a part of one match. */
function opTest(subject: Subject, pattern: string, matches: Matcher): Test {
  const { graph } = subject;
  const lower = pattern.toLowerCase();
  const isNamed = (node: number) => {
    const { op, target, look } = graph.op(node);
    if (!isCall(graph, node)) return false;
    if (isQuoted(pattern)) return matches(look.label);
    const dotted = lower.includes(".") && op !== "call_module";
    return (
      look.label.toLowerCase() === lower || (dotted && `.${target.toLowerCase()}.`.includes(`.${lower}.`))
    );
  };
  const isNear = (node: number) =>
    isCall(graph, node) && (matches(graph.op(node).target) || matches(graph.look(node).label));
  const isWhole = WHOLE_NAMES.split(" ").includes(lower.replace(/^aten\./, "")) || graph.all().some(isNamed);
  if (!isWhole && /^[\w.]+$/.test(pattern) && graph.all().some(isNear)) subject.near = true;
  const test = isWhole ? isNamed : isNear;
  return (node) => graph.op(node).op === pattern || test(node);
}

/**
 * Matches module paths so that a number is whole: `layers.1` does not find `layers.10`. A path with an
 * index means the module of exactly that path, or else the end of a path, or else a part of one.
 */
function pathMatcher(graph: Graph, pattern: string, matches: Matcher): Matcher {
  if (!/^[\w.]+$/.test(pattern)) return matches;
  const [text, start, end] = [pattern.replaceAll(".", "\\."), "(^|\\.)", "(\\.|$)"];
  const forms = /(^|\.)\d+(\.|$)/.test(pattern) ? [`^${text}${end}`, `\\.${text}${end}`] : [];
  const paths = [...new Set(graph.all().map((node) => graph.module(node)))];
  return (
    forms.map((form) => matcher(`/${form}/`)).find((whole) => paths.some(whole)) ??
    matcher(`/${/^\d/.test(pattern) ? start : ""}${text}${/\d$/.test(pattern) ? end : ""}/`)
  );
}

/** A module's class counts too, but an index names no class: `2` does not find `Conv2d`. */
function moduleTest(graph: Graph, pattern: string, matches: Matcher): Test {
  const isNamed = pathMatcher(graph, pattern, matches);
  const isIndex = /^\d+$/.test(pattern);
  const found: boolean[] = [];
  for (const [parent, path, type] of graph.tables.scopes)
    found.push(isNamed(path) || (!!path && !isIndex && matches(className(type))) || !!found[parent ?? -1]);
  return (node) => !!found[graph.scope(node)];
}

function hasDtype({ dtype }: Value, text: string, whole: boolean): boolean {
  return !!dtype && (shortDtype(dtype) === text || (whole ? dtype === text : dtype.startsWith(text)));
}

/** `2x12x64` and `[2, 12, 64]` are whole shapes, in which `*` is any size. `64` is any shape that has one. */
function shapeTest(graph: Graph, pattern: string): Test {
  const packed = (size: number | string) => String(size).replace(/\s/g, "");
  const text = packed(pattern === "scalar" ? "[]" : pattern);
  const [bracketed, dtype, square, round] = /^(\w*)\[(.*)\]$|^\((.*)\)$/.exec(text) ?? [];
  if (!bracketed && /[[\]]|^\([^)]*$/.test(text))
    throw new QueryError(`The shape “${pattern}” is not closed. Write one such as [1, 16, 128].`);
  // A symbolic size may be a call, such as Max(1,s0), which is not split.
  const sizes = (square ?? round ?? text).split(/(?:[×,]|(?<!Ma)x)(?![^(]*\))/).filter(Boolean);
  const same = (size: number | string, wanted: string) => wanted === "*" || packed(size) === wanted;
  const fits = ({ shape }: Value) =>
    sizes[0] === text && text !== "*"
      ? shape?.some((size) => same(size, sizes[0]))
      : shape?.length === sizes.length && shape.every((size, i) => same(size, sizes[i]));
  return (node) =>
    graph.outputs(node).some((value) => fits(value) && (!dtype || hasDtype(value, dtype, true)));
}

/** A parameter that nothing reads. Export lists a tied weight under each of its names, and reads one. */
export function isUnused(graph: Graph, node: number): boolean {
  return graph.op(node).role === "parameter" && !graph.users(node).length;
}

/** A word of the language, or a value in any overlay of categories. */
function wordTest(word: string, subject: Subject): Test {
  const inCategory = among(categoriesOf(subject), (text) => text.toLowerCase() === word);
  if (!WORDS.includes(word) && !subject.graph.all().some(inCategory))
    throw new QueryError(
      `There is no “is:${word}”. Use a category of an overlay, or one of ${WORDS.join(", ")}.`,
    );
  const test = builtInTest(word, subject);
  return (node) => test(node) || inCategory(node);
}

function builtInTest(word: string, { graph, since }: Subject): Test {
  const kind = (node: number) =>
    (graph === since?.before ? since.change.from(node) : since?.change.changed(node))?.kind;
  if (word === "changed") return (node) => CHANGED.some((each) => each === kind(node));
  if (word === "problem") return (node) => problemsOf(graph.mark(node)).length > 0;
  if (word === "weight") return (node) => graph.look(node).form === "weight";
  if (word === "weighted") return (node) => !!graph.look(node).weights;
  if (word === "unused") return (node) => isUnused(graph, node);
  if (word === "assert") return assertTest(graph);
  return (node) => graph.mark(node).status === word || graph.op(node).role === word || kind(node) === word;
}

/** Checks, and the arithmetic on sizes that only checks read. */
function assertTest(graph: Graph): Test {
  const found = new Set<number>();
  for (const node of graph.all().reverse()) {
    const { form } = graph.look(node);
    const [value] = graph.outputs(node);
    const users =
      form === "op" && value && !value.shape && !graph.nesting(node).bodies ? graph.users(node) : [];
    if (form === "check" || (users.length && users.every((user) => found.has(user)))) found.add(node);
  }
  return (node) => found.has(node);
}
