# These call the tools of the `lint` extra, so commit with that environment activated.
repos:
  - repo: local
    hooks:
      - id: ruff-check
        name: ruff check
        entry: ruff check --fix --force-exclude
        language: system
        types_or: [python, pyi]
      - id: ruff-format
        name: ruff format
        entry: ruff format --force-exclude
        language: system
        types_or: [python, pyi]
      - id: mypy
        name: mypy
        entry: mypy
        language: system
        types_or: [python, pyi, toml]
        pass_filenames: false
      - id: lint-imports
        name: import rules
        entry: lint-imports
        language: system
        types_or: [python, pyi, toml]
        pass_filenames: false
