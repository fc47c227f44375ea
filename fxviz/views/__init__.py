"""Ways to look at a Document: a notebook widget, a page, an SVG and DOT.

A view takes `Contents` and `ViewOptions`, and knows nothing of where the graphs came from. There
is one viewer, written in TypeScript under `js/`, and Python lays out and paints nothing. Each view
but DOT encodes the Document as an archive, the bytes of a `.fxviz` file, and hands that to one of
the viewer's builds, which `bundle` reads.

Files:
    `files` picks a writer by a path's suffix, and replaces the file in one step. `html` puts the
    viewer and the archive in one page, `svg` runs the viewer's painter in QuickJS, and `dot` lists
    the nodes for Graphviz. Without `source`, each writes only the public part of its records.

Notebooks:
    A viewer in a cell has two parts. Its output (`output`) is saved with the notebook, and is
    enough to draw it with no kernel. Its widget (`widget`) adds what needs a kernel: the selection,
    callbacks, and results that come later. `messages` types all that passes between the kernel and
    the page, and `cells` decides how long a widget lives.

Nothing is imported here, since ipywidgets takes longer to import than a file takes to open.
"""
