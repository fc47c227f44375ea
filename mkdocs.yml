site_name: fxviz
site_description: What is in a PyTorch or NIR graph, what a pass replaced, what was delegated, and why
strict: true
exclude_docs: /tools/
hooks: [docs/tools/hooks.py]
extra_css: [style.css]
extra:
  generator: false
  polyfills: [assets/iframe-worker.js]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false
  icon: { logo: material/graph-outline }
  features: [content.code.copy, navigation.sections, navigation.footer, toc.integrate]
  palette:
    - { media: "(prefers-color-scheme: light)", scheme: default, primary: white }
    - { media: "(prefers-color-scheme: dark)", scheme: slate, primary: black }

markdown_extensions:
  - attr_list
  - pymdownx.superfences
  - toc: { permalink: true }

plugins:
  - search
  - offline
  - mkdocstrings:
      handlers:
        python:
          options:
            show_root_heading: true
            show_source: false
            show_bases: false
            show_root_full_path: false
            separate_signature: true
            docstring_section_style: list
            docstring_options: { returns_multiple_items: false, returns_named_value: false }
            heading_level: 3
            # reference.md names each class's public members, since the others are internal.
            members: false

nav:
  - Home: index.md
  - Recipes:
      - recipes/look.md
      - recipes/check-a-build.md
      - recipes/check-a-pass.md
      - recipes/pattern.md
      - recipes/fallback.md
      - recipes/quantisation.md
      - recipes/size.md
      - recipes/regression.md
      - recipes/recompile.md
      - recipes/nir.md
      - Add a source: plugins.md
  - Guide:
      - findings.md
      - sources.md
      - viewer.md
      - costs.md
      - search.md
      - passes.md
      - patterns.md
      - numbers.md
      - executorch.md
      - size.md
      - fallbacks.md
      - devices.md
      - torch-compile.md
      - ranks.md
      - kernels.md
      - nir.md
      - notebooks.md
      - files.md
  - Reference:
      - api.md
      - reference.md
      - glossary.md
      - format.md
  - About:
      - other-tools.md
      - performance.md
      - architecture.md
