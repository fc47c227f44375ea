/**
 * Splits a query into terms, and says what is wrong with a malformed one.
 *
 * `docs/search.md` describes the language. `fxviz/search/terms.py` has the same grammar.
 */

/** One condition. `filter` is the word before a colon, "file", a comparison's sign, or "" for plain text. */
export interface Term {
  negated: boolean;
  filter: string;
  /** What follows the colon or the sign, with its quotes or slashes. For a file, the line or "". */
  pattern: string;
  /** The overlay that is compared, or the file. */
  subject?: string;
}

/** The query is at fault, not the document. */
export class QueryError extends Error {}

const FILTERS = ["op", "module", "in", "dtype", "shape", "kind", "is", "has", "value", "rewrite"];
const QUOTED = String.raw`"(?:\\.|[^"\\])*"`;
const SLASHED = String.raw`/(?:\\.|[^/\\])+/`;
// A name does not end in a dot, and a sign after a space needs a number or a space: "f.<locals>" is text.
const COMPARISON = String.raw`(${QUOTED}|[^\s"<>=!:/(]*[^\s"<>=!:/(.-])(?:\s+(?=[<>=!]+(?:[\s\d.-]|$)))?(<=|>=|!=|==?|<|>)\s*(${QUOTED}|\S*)`;
const OTHER = String.raw`shape:\w*\[[^\]]*\]|shape:\(.*?\)(?=\s|$)|(?:\w+:)?(?:${SLASHED}(?=\s|$)|${QUOTED}(?::\d+)?)|\S+`;
const TERM = new RegExp(`(-?)(?:${COMPARISON}|(${OTHER}))`, "g");
const LINE = /^(".*"|.+\.\w+|.*[<[/\\].*):(\d+)$|^(.+\.py)$/;

export function parse(query: string): Term[] {
  return [...query.matchAll(TERM)].map(([whole, minus, subject, sign, value, text]) => {
    const negated = !!minus;
    if (sign) return { negated, filter: sign, pattern: checked(value, whole), subject: unquoted(subject) };
    if (text === "-")
      throw new QueryError("Nothing follows “-”. Put a term right after it, as in -is:assert.");
    const [, filter = "", pattern] = /^(?:([a-z]+):(?!:))?(.*)$/s.exec(text) as string[];
    const known = FILTERS.includes(filter);
    const line = !known && LINE.exec(text);
    if (line)
      return { negated, filter: "file", pattern: line[2] ?? "", subject: unquoted(line[1] ?? line[3]) };
    if (filter && !known)
      throw new QueryError(`There is no filter “${filter}:”. Use one of ${FILTERS.join(":, ")}:`);
    if (/^[<>]=?[\d.]*$/.test(text))
      throw new QueryError(`“${text}” compares nothing. Put an overlay's name first, as in flops>1e6.`);
    return { negated, filter, pattern: checked(pattern, whole) };
  });
}

function checked(pattern: string, term: string): string {
  if (!pattern) throw new QueryError(`Nothing follows “${term.trim()}”. Add what to look for.`);
  if (/^["/]/.test(pattern) && (pattern.length < 2 || !pattern.endsWith(pattern[0])))
    throw new QueryError(`“${term}” is not closed. End it with ${pattern[0]}`);
  return pattern;
}

export function isQuoted(pattern: string): boolean {
  return /^".*"$/s.test(pattern);
}

/** Text in quotes is read as JSON where it can be. Otherwise a backslash keeps the next character. */
export function unquoted(pattern: string): string {
  if (!isQuoted(pattern)) return pattern;
  try {
    return JSON.parse(pattern);
  } catch {
    return pattern.slice(1, -1).replace(/\\(.)/g, "$1");
  }
}

/** The number in a comparison. It may end in k, M, G or T, as the viewer prints it. */
export function numberOf({ pattern, subject }: Term): number {
  const [, digits, prefix] =
    /^([-+]?(?:(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?|inf))([kMGT]?)$/.exec(pattern) ?? [];
  if (!digits)
    throw new QueryError(`“${pattern}” is not a number. Compare ${subject} with one such as 0.5, 1e6 or 2M.`);
  return Number(digits.replace("inf", "Infinity")) * 1000 ** (prefix ? " kMGT".indexOf(prefix) : 0);
}

/** The query for the nodes that one line of a file made. */
export function lineQuery(file: string, line: number): string {
  return `${/^\w[\w.-]*\.\w+$/.test(file) ? file : JSON.stringify(file)}:${line}`;
}
