site_name: procpool_tune
site_description: Hyperparameter sweeps on a GPU workstation
exclude_docs: |
  *.py
  __pycache__/
hooks: [docs/site_hooks.py]

# Under --strict, each of these warnings fails the build.
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  # The site loads nothing from the network, fonts included.
  font: false
  features: [content.code.copy, navigation.footer, navigation.sections, search.highlight]
  palette:
    - {media: "(prefers-color-scheme: light)", scheme: default}
    - {media: "(prefers-color-scheme: dark)", scheme: slate}

markdown_extensions:
  - admonition
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: google
            docstring_section_style: list
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            members_order: source

nav:
  - Home: index.md
  - tutorial.md
  - Guides:
      - guides/sweep-a-script.md
      - guides/use-gpus.md
      - guides/overnight.md
      - guides/watch-a-sweep.md
      - guides/choose-a-search.md
      - guides/refine.md
      - guides/short-trials.md
      - guides/cross-validation-and-seeds.md
      - guides/paper.md
      - Frameworks:
          - guides/lightning.md
          - guides/transformers.md
          - guides/keras.md
          - guides/boosting.md
          - guides/scikit-learn.md
      - Coming from another tool:
          - guides/from-wandb.md
          - guides/from-optuna.md
          - guides/from-hydra.md
          - guides/from-ray-tune.md
      - guides/several-machines.md
      - guides/extend.md
      - guides/troubleshooting.md
  - Reference:
      - reference/run.md
      - reference/spaces.md
      - reference/in-a-trial.md
      - reference/results.md
      - reference/schedulers.md
      - reference/extending.md
      - reference/integrations.md
      - reference/command-line.md
      - reference/sweep-files.md
      - glossary.md
  - Details:
      - details/processes.md
      - details/script-state.md
      - details/gpus.md
      - details/failures.md
      - details/programs.md
      - details/loggers.md
      - details/optuna.md
      - details/ray-tune.md
      - details/search.md
      - details/conclusions.md
      - details/report.md
      - details/journal.md
      - details/limits.md
  - Measurements:
      - measurements/performance.md
      - measurements/reliability.md
      - measurements/search.md
      - measurements/conclusions.md
      - measurements/integrations.md
  - architecture.md
