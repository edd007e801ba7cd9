# The hooks use the tools of the active environment, so their versions are those of requirements.lock.
repos:
  - repo: local
    hooks:
      - id: ruff-check
        name: ruff-check
        entry: ruff check --fix --force-exclude
        language: system
        types_or: [python, pyi]
      - id: ruff-format
        name: ruff-format
        entry: ruff format --force-exclude
        language: system
        types_or: [python, pyi]
      - id: mypy
        name: mypy
        entry: mypy
        language: system
        types_or: [python, pyi]
        pass_filenames: false
      - id: imports
        name: imports
        entry: lint-imports --no-logo
        language: system
        types_or: [python, pyi]
        pass_filenames: false
      - id: api-page
        name: api-page
        entry: python docs/generate_api.py --check
        language: system
        types_or: [python, pyi]
        pass_filenames: false
