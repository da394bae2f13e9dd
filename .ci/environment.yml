# The linters, and Node for the dashboards. `./dev lint` creates this beside the main environment.
name: gradsync-lint
channels:
  - conda-forge
  - nodefaults
dependencies:
  - biome=2.4.10
  - clang=22.1.0
  - clang-format=22.1.0
  - clang-tools=22.1.0
  - mypy=1.20
  - nodejs=24
  - python=3.13
  - ruff=0.16
  - shellcheck=0.11
  - universal-ctags=6
