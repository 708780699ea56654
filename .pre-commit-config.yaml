# The hooks run the same tool versions as .ci/run. `python3 run.py test` installs the Python ones.
repos:
  - repo: local
    hooks:
      - id: ruff-check
        name: ruff check
        entry: .venv/bin/ruff check --fix --force-exclude
        language: system
        types: [python]
      - id: ruff-format
        name: ruff format
        entry: .venv/bin/ruff format --force-exclude
        language: system
        types: [python]
      - id: biome
        name: biome
        entry: npx --yes @biomejs/biome@2.6.13 check --write .
        language: system
        files: ^service/web/
        pass_filenames: false
      - id: lint-imports
        name: import rules
        entry: .venv/bin/lint-imports
        language: system
        types: [python]
        pass_filenames: false
      - id: mypy
        name: mypy
        entry: .venv/bin/mypy
        language: system
        types: [python]
        pass_filenames: false
