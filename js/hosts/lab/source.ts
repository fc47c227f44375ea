/** Goes to a source line that the user clicked in the inspector: in its file, or in its cell. */

import type { Frame } from "../../schema/wire";
import type { Cell, Editor, Notebook } from "./notebooks";
import { ask, type Lab } from "./packages";

/** A cell's name, or in an older notebook or a log, the file that the kernel made up for the cell. */
const CELL = /^Cell (\d+)$|ipykernel_\d+[/\\]\d+\.py$|^<ipython-input-/;

/** `from` is the path of the notebook or file that the viewer shows. */
export async function openSource(lab: Lab, frame: Frame, from: string, notebook?: Notebook): Promise<void> {
  const [file, line] = frame;
  try {
    if (CELL.test(file)) return await goToCell(lab, frame, notebook);
    const folder = lab.app.serviceManager.contents.localPath(from).replace(/[^/]*$/, "");
    // The path is a stranger's text, so only the server's answer is opened.
    const { path } = await (await ask(lab, "source", { file, folder })).json();
    const tab = await lab.app.commands.execute("docmanager:open", { path, factory: "Editor" });
    await tab?.revealed;
    placeCursor(tab?.content.editor, Math.min(line, tab?.content.editor.lineCount) - 1);
  } catch (error) {
    lab.apputils.Notification.warning((error as Error).message, { autoClose: 8000 });
  }
}

async function goToCell({ app }: Lab, [file, line, , code]: Frame, notebook?: Notebook): Promise<void> {
  if (!notebook) throw new Error(`${file} is a cell of the notebook in which this file was made.`);
  const cells = notebook.content.widgets.filter(({ outputArea }) => outputArea);
  const numbered = cells.filter(({ model }) => model.executionCount === Number(CELL.exec(file)?.[1]));
  // The cell may have been edited or run again since, so the line's text counts before its number.
  const holder = [...numbered, ...cells].find((cell) => linesOf(cell, code).length);
  const cell = holder ?? numbered[0];
  if (!cell) throw new Error(`No cell of this notebook has line ${line} of ${file} any more.`);
  const distance = (at: number) => Math.abs(at + 1 - line);
  app.shell.activateById(notebook.id);
  notebook.content.activeCellIndex = notebook.content.widgets.indexOf(cell);
  await notebook.content.scrollToCell(cell);
  if (holder) placeCursor(cell.editor, linesOf(cell, code).sort((a, b) => distance(a) - distance(b))[0]);
}

/** The indexes of a cell's lines that have this text. */
function linesOf({ model }: Cell, code: string): number[] {
  const lines = model.sharedModel.getSource().split("\n");
  return lines.flatMap((text, at) => (code && text.trim() === code ? at : []));
}

function placeCursor(editor: Editor | null | undefined, line: number): void {
  editor?.setCursorPosition({ line: Math.max(line, 0), column: 0 });
  editor?.focus();
}
