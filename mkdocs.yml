site_name: uqsweep
site_description: Tune and compare uncertainty quantification methods for regression, with one command.
theme:
  name: material
  font: false
  features: [navigation.sections, content.code.copy]
exclude_docs: |
  /*.py
  __pycache__/
markdown_extensions:
  - tables
  - toc: {permalink: true}
  - pymdownx.superfences
  - pymdownx.snippets: {check_paths: true}
validation:
  anchors: warn
  omitted_files: warn
# The methods' own pages are reached from their list.
not_in_nav: /methods/*
nav:
  - Tutorial: index.md
  - Bring data:
      - Your data: data.md
      - The target: targets.md
      - Images: images.md
      - Uncertain inputs: uncertain-inputs.md
  - Find a model:
      - Choosing a method: methods/README.md
      - Running a sweep: sweeps.md
      - Calibration: calibration.md
      - Comparing methods: comparing.md
  - Put it to work:
      - Using a model: predicting.md
      - Python: python.md
      - Writing a plug-in: plugins.md
      - Clusters and deploying: cluster.md
  - Look up:
      - Results: results.md
      - Limits: limits.md
      - Commands: reference/commands.md
      - Python API: reference/python.md
      - Architecture: architecture.md
