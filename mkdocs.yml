site_name: Foveal
site_description: Train, score and ship object detectors, segmenters and trackers on your own data.
site_dir: build/site
strict: true
use_directory_urls: false # The pages then open from the disk too.
exclude_docs: "*.py"
hooks: [docs/site/hooks.py]

theme:
  name: readthedocs
  highlightjs: false # It would load from another site.
  navigation_depth: 2
extra_css: [site/style.css, site/code.css]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
not_in_nav: /repository/

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      slugify: !!python/object/apply:pymdownx.slugs.slugify { kwds: { case: lower } } # As GitHub does.

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            heading_level: 3
            show_root_heading: true
            show_source: false
            show_bases: false
            show_labels: false
            show_if_no_docstring: true
            separate_signature: true
            show_signature_annotations: true
            show_overloads: false
            merge_init_into_class: true
            members_order: source
            filters: ["!^_"]
            line_length: 100

nav:
  - index.md
  - Tutorials:
      - tutorials/export-to-server.md
      - tutorials/photos-to-model.md
      - tutorials/counting-in-video.md
      - tutorials/from-ultralytics.md
  - Data: [data.md, several-sets.md, findings.md, labelling.md, discovery.md]
  - Training: [training.md, quick.md, dense-detectors.md, dfine.md, recipes.md, runs.md, teaching.md, distributed.md, devices.md]
  - Tasks: [masks.md, keypoints.md, rotated-boxes.md, large-images.md]
  - Predicting and scoring: [using.md, report.md, thresholds.md, comparing.md]
  - Video: [tracking.md, learned-tracking.md, counting.md, live.md]
  - Shipping: [deployment.md, serving.md]
  - Reference: [python.md, extending.md, benchmarks.md]
  - The project: [architecture.md, repository/CONTRIBUTING.md, repository/CHANGELOG.md]
