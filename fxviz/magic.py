"""The cell magic `%%fxviz`, which records a cell as `fxviz run` records a script."""

from __future__ import annotations

import ast
import linecache
import shlex
import sys
from contextlib import nullcontext
from typing import Any

from .api import record
from .model.errors import FxvizError
from .model.masking import cell_name, running_shell
from .model.privacy import printable

_USAGE = "Write %%fxviz [--check] [-o FILE] [NAME], where NAME is a variable to hold the Document."


def register_magic() -> None:
    """Add the magic to a running IPython."""
    if (shell := running_shell()) is not None:
        shell.register_magic_function(_record_cell, "cell", "fxviz")


def no_graph(name: str, warnings: list[str]) -> str:
    """Write the message for a script or a cell in which nothing was recorded."""
    message = (
        f"{name} made no graph, so there is nothing to show. fxviz records export, passes, "
        "lowering and torch.compile, but not in other threads or processes."
    )
    # The recorder's own warning tells the user to call `record()` differently.
    others = (text for text in warnings if not text.startswith("Nothing was"))
    return printable(" ".join([message, *others]))


def _record_cell(line: str, cell: str) -> Any:
    """Run the cell, and show every pass, fallback and compile in it.

    %%fxviz [--check] [-o FILE] [NAME]

    --check  Compare each thing that the cell builds with its eager model.
    -o FILE  Also write a .html, .fxviz, .svg or .dot file.
    NAME     Keep the Document in this variable.
    """
    __tracebackhide__ = True
    from IPython.display import display

    from .builds import BuildListener, Check, summary_of, with_checks
    from .views.files import writable

    shell = running_shell()
    words = _words(line)
    output, name = _options([word for word in words if word != "--check"], line)
    path = None if output is None else writable(output)
    statements, value = _compiled(shell, cell)
    recorder = record(passes=True)
    checks: list[Check] = []
    checking = BuildListener(checks.append).listening() if "--check" in words else nullcontext()
    try:
        with recorder, checking:
            exec(statements, shell.user_global_ns, shell.user_ns)
            return eval(value, shell.user_global_ns, shell.user_ns)
    finally:
        doc = recorder.document
        if "--check" in words:
            doc = with_checks(doc, checks)
            print(summary_of(checks), file=sys.stderr)
        if name:
            shell.user_ns[name] = doc
        if doc.graphs:
            display(doc)
            if path:
                doc.save(path)
        else:
            again = "A function that is compiled already needs torch.compiler.reset() first."
            print(no_graph("This cell", doc.warnings), again, file=sys.stderr)


def _words(line: str) -> list[str]:
    lexer = shlex.shlex(line, posix=True)
    # A backslash is part of a path on Windows.
    lexer.whitespace_split, lexer.escape = True, ""
    try:
        return list(lexer)
    except ValueError:
        raise FxvizError(f"A quote is not closed in {line!r}. {_USAGE}") from None


def _options(words: list[str], line: str) -> tuple[str | None, str | None]:
    match words:
        case []:
            return None, None
        case ["-o" | "--output", output]:
            return output, None
        case [name] if name.isidentifier():
            return None, name
        case ["-o" | "--output", output, name] | [name, "-o" | "--output", output] if (
            name.isidentifier()
        ):
            return output, name
    raise FxvizError(f"%%fxviz does not take {line!r}. {_USAGE}")


def _compiled(shell: Any, cell: str) -> tuple[Any, Any]:
    """Compile the cell's statements, and its last expression.

    `shell.run_cell` would swallow an error, and Run All would go on past the failed cell.
    """
    __tracebackhide__ = True
    run = shell.displayhook.exec_result
    # IPython drops blank lines before and after the magic's, which the notebook shows and counts.
    skipped = _leading_blank_lines(run.info.raw_cell if run else "") + _leading_blank_lines(cell)
    source = "\n" * (skipped + 1) + shell.transform_cell(cell)
    filename = cell_name((run and run.execution_count) or shell.execution_count)
    # Tracebacks and each node's source lines are read from this cache.
    linecache.cache[filename] = len(source), None, source.splitlines(keepends=True), filename
    tree = shell.compile.ast_parse(source, filename)
    is_quiet = bool(tree.body) and _ends_in_semicolon(tree.body[-1], source)
    tree = shell.transform_ast(tree)
    has_value = tree.body and isinstance(tree.body[-1], ast.Expr) and not is_quiet
    last = ast.Expression(tree.body.pop().value) if has_value else ast.parse("None", mode="eval")
    return shell.compile(tree, filename, "exec"), shell.compile(last, filename, "eval")


def _leading_blank_lines(text: str) -> int:
    return text.removesuffix(text.lstrip()).count("\n")


def _ends_in_semicolon(statement: ast.stmt, source: str) -> bool:
    line = source.encode().splitlines()[(statement.end_lineno or statement.lineno) - 1]
    return line[statement.end_col_offset :].lstrip().startswith(b";")
