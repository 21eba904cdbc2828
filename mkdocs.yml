# Build with `mkdocs build --strict`, or read with `mkdocs serve`. Both need the extra `docs`.
site_name: fedaudit
site_description: A federated audit of site effects in fMRI foundation-model embeddings
site_dir: build/manual
# Pages link to files and not to folders, so the built site also opens from disk.
use_directory_urls: false

hooks:
  - docs/site_hooks.py
exclude_docs: |
  site_hooks.py
  __pycache__/
watch: [README.md, CONTRIBUTING.md, SECURITY.md, fedaudit]

theme:
  name: material
  # The default fonts come from another host. The manual loads nothing from elsewhere.
  font: false
  features:
    - content.code.copy
    - navigation.footer
    - navigation.sections
extra:
  generator: false

validation:
  nav:
    omitted_files: warn
  links:
    absolute_links: warn
    anchors: warn
    unrecognized_links: warn

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      toc_depth: 3

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_style: numpy
            docstring_section_style: list
            # Types stand in the signatures, so the docstrings do not repeat them.
            docstring_options:
              warn_missing_types: false
            heading_level: 3
            members: false
            members_order: source
            separate_signature: true
            show_attribute_values: false
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false

nav:
  - Start:
      - Overview: README.md
      - Tutorial: tutorial.md
      - Glossary: glossary.md
      - Commands: commands.md
      - formats.md
  - For an investigator:
      - running.md
      - inputs.md
      - designs.md
      - report.md
      - new-sites.md
      - python.md
      - scikit-learn.md
  - For a data steward:
      - threats.md
      - privacy.md
      - rules.md
      - statistics.md
      - dp.md
      - sharing.md
  - For a coordinator:
      - coordinator.md
      - flower.md
      - The study file: coordinator/study.toml.md
  - For a site's operator:
      - site.md
      - The site file: sites/site.toml.md
      - changes.md
      - it.md
      - embedding.md
      - scans.md
      - models.md
  - For a methodologist:
      - methods.md
      - continuous-target.md
      - harmonization.md
      - leakage.md
      - performance.md
  - For a contributor:
      - CONTRIBUTING.md
      - architecture.md
      - adding-an-analysis.md
      - adding-a-harmonizer.md
      - api.md
      - SECURITY.md
