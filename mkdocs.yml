site_name: nbgraph
site_dir: build/site
use_directory_urls: false  # so that the pages open from the disk
exclude_docs: /tools/
theme:
  name: readthedocs
  highlightjs: false  # which would be fetched from elsewhere
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
nav:
  - index.md
  - Tutorials:
      - tutorials/network.md
      - tutorials/recommender.md
      - tutorials/knowledge-graph.md
      - tutorials/larger-than-memory.md
  - Your data:
      - input.md
      - types.md
  - Training:
      - models.md
      - walk-models.md
      - links.md
      - events.md
      - edge-models.md
      - ranker.md
      - features.md
      - knowledge-graphs.md
  - Using a model:
      - classifying.md
      - evaluation.md
      - serving.md
      - new-nodes.md
      - output.md
      - python.md
  - At scale:
      - large-graphs.md
      - gpus.md
      - clusters.md
  - Coming from:
      - implicit: implicit.md
      - PyKEEN: pykeen.md
      - gensim or PecanPy: gensim.md
      - PyTorch-BigGraph: pytorch-biggraph.md
      - DGL's DeepWalk: dgl.md
  - Reference:
      - reference/commands.md
      - reference/options.md
      - reference/python.md
      - reference/methods.md
      - format.md
      - benchmarks.md
      - race.md
      - glossary.md
      - architecture.md
