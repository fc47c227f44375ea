/** The forms of an output, by MIME type. A host shows the richest that it knows. */

import type { IOutput } from "@jupyterlab/nbformat";
import type { IRenderMime } from "@jupyterlab/rendermime";
import { toBase64 } from "../../schema/archive";
import type { CellOutput } from "../messages";

export type Output = IRenderMime.IMimeModel;
export type Forms = Record<string, unknown>;

export const MIME = "application/vnd.fxviz+json";
export const CALLBACKS = "application/vnd.fxviz.callbacks+json";
export const BOX = "application/vnd.fxviz.box+json";
export const WIDGET = "application/vnd.jupyter.widget-view+json";
export const SVG = "image/svg+xml";
export const HTML = "text/html";
export const TEXT = "text/plain";

/** Replaces some forms of an output, and drops those that are given as undefined. */
export function rewrite(output: Output, forms: Forms): void {
  const kept = Object.entries({ ...output.data, ...forms }).filter(([, form]) => form !== undefined);
  output.setData({ data: Object.fromEntries(kept) as Output["data"] });
}

export function erase(output: Output): void {
  output.setData({ data: { [TEXT]: "" } });
}

const joined = (text: unknown) => [text ?? []].flat().join("");
const svgUrl = (svg: unknown) => `data:${SVG};base64,${toBase64(new TextEncoder().encode(joined(svg)))}`;

/** Puts a newer record and picture into the HTML that `_embedded` in `fxviz/views/output.py` wrote. */
export function embeddedWith(html: unknown, record: CellOutput, picture: unknown): string {
  // Nothing in a template loads or runs.
  const template = document.createElement("template");
  template.innerHTML = joined(html);
  const element = template.content.querySelector("[data-fxviz-output]");
  element?.setAttribute("data-fxviz-output", JSON.stringify(record));
  if (picture) element?.querySelector("img")?.setAttribute("src", svgUrl(picture));
  return template.innerHTML;
}

/** Makes the forms in which a host without our extension shows several outputs as one. */
export function stillForms(outputs: IOutput[]): Forms {
  const bundles = outputs.map(
    ({ data, text, ename, evalue }) => (data ?? { [TEXT]: text ?? `${ename}: ${evalue}` }) as Forms,
  );
  const rich = bundles.map((forms) => {
    const bitmap = ["image/png", "image/jpeg"].find((type) => forms[type]);
    if (forms[HTML] || !(bitmap || forms[SVG])) return joined(forms[HTML]);
    const url = bitmap ? `data:${bitmap};base64,${joined(forms[bitmap])}` : svgUrl(forms[SVG]);
    return Object.assign(document.createElement("img"), { src: url }).outerHTML;
  });
  const texts = bundles.map((forms) => joined(forms[TEXT]).replace(/\n$/, ""));
  const plain = (text: string) =>
    Object.assign(document.createElement("pre"), { textContent: text }).outerHTML;
  const html = rich.some(Boolean) ? rich.map((part, i) => part || plain(texts[i])).join("") : undefined;
  return { [TEXT]: texts.join("\n"), [HTML]: html };
}
