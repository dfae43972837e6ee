#!/usr/bin/env bash
# Lints the shell scripts, Python files, Ansible roles, workflows and chart. The Makefile runs the Rust linters.
set -euo pipefail
# shellcheck source=scripts/common.sh
. "$(dirname "$0")/common.sh"

require git shellcheck ansible-lint ruff mypy actionlint helm
cd "$root"

# files_in EXTENSION INTERPRETER: the files with that extension, and those whose first line names that interpreter.
files_in() {
  local file
  git ls-files --cached --others --exclude-standard | while read -r file; do
    [[ -f $file ]] || continue
    if [[ $file == *."$1" ]] || head -n 1 "$file" | grep -qaE "^#!.*[/ ]$2\$"; then echo "$file"; fi
  done
}

mapfile -t shell < <(files_in sh '(ba)?sh')
mapfile -t python < <(files_in py python3)

set -x
shellcheck --external-sources --source-path SCRIPTDIR "${shell[@]}"
(cd installer && ansible-lint --offline --strict </dev/null 2>&1 | cat)
ruff check "${python[@]}"
ruff format --check "${python[@]}"
mypy "${python[@]}"
actionlint .github/workflows/*.yaml
helm lint --strict deploy
