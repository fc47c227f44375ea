"""Shows a Document as a notebook widget, a page, an SVG or DOT.

`Contents` and `ViewOptions` go in, and a widget or a file comes out:

    save(contents, "model.html", ViewOptions(depth=2))

There is one viewer, written in TypeScript under `js/`, and Python does no layout or painting. Each
view but DOT encodes the Document as an archive, the bytes of a `.fxviz` file, and passes that to a
build of the viewer.

`files` writes each format. A page holds the viewer and the archive, an SVG is painted by the viewer
running in QuickJS, and DOT lists the nodes for Graphviz.

A viewer in a notebook has two parts. Its `output` is saved with the notebook, and can be drawn with
no kernel. Its `widget` adds what needs a kernel: the selection, callbacks and later results.
`messages` types what passes between kernel and page, and `cells` decides how long a widget lives.

Nothing is imported here, since ipywidgets takes longer to import than a file takes to open.
"""
