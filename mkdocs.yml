site_name: input-gen
docs_dir: build/manual
site_dir: build/site
theme:
  name: material
  font: false # The site fetches nothing from elsewhere.
  features: [navigation.sections, content.code.copy]
validation:
  anchors: warn
markdown_extensions:
  - pymdownx.superfences
  - toc: { permalink: true }
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [build/api]
          options:
            show_root_heading: true
            show_source: false
            show_bases: false
            show_if_no_docstring: false
            separate_signature: true
            merge_init_into_class: true
            docstring_options: { warnings: false }
not_in_nav: models/
nav:
  - README.md
  - Start:
      - docs/concepts.md
      - docs/recipes.md
      - docs/migrating.md
      - docs/batches.md
  - Data:
      - docs/specs.md
      - docs/backends.md
      - docs/tables.md
      - docs/lakehouse.md
      - docs/storage.md
      - docs/transforms.md
      - docs/python.md
      - docs/writing-a-generator.md
  - Training:
      - docs/training.md
      - docs/models.md
      - docs/table-model.md
      - docs/ranking.md
      - docs/nightly.md
      - docs/contract.md
      - docs/scaling.md
  - Reference:
      - docs/api.md
      - docs/commands.md
      - docs/promises.md
      - docs/formats.md
      - docs/performance.md
      - CHANGELOG.md
  - Contributing:
      - docs/architecture.md
      - BUILD_NOTES.md
