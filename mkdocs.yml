site_name: bib_jax
site_description: A fast, differentiable simulator of bandits with a budget of retrainings
use_directory_urls: false # So that the built site opens from a folder, without a server.
exclude_docs: "*.py"
hooks: [docs/reference.py]
watch: [bib_jax]

theme: { name: readthedocs, navigation_depth: 2 }
extra_css: [style.css]

nav:
  - Start here: index.md
  - Guide:
      - models.md
      - agents.md
      - wrappers.md
      - batches.md
      - allocators.md
      - contextual.md
      - refit.md
      - drift.md
      - safety.md
      - optimization.md
      - best.md
      - sweeps.md
      - plots.md
      - planning.md
      - extending.md
      - recipes.md
      - engines.md
  - Evidence:
      - results.md
      - speed.md
      - departures.md
  - contributing.md

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.highlight: { use_pygments: false }
  - pymdownx.superfences
  - toc: { permalink: true, toc_depth: 2 }

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_options:
              returns_multiple_items: false
              returns_named_value: false
              warn_missing_types: false
              warn_unknown_params: false # Several parameters may share one line.
            docstring_section_style: list
            members_order: source
            separate_signature: true
            show_root_heading: true
            show_root_full_path: false
            show_source: false
