#!/usr/bin/env bash
# lint.sh lint|format [FILE...]. ./run calls it, with the tools installed.
set -euo pipefail
mode=$1
shift

# each PATTERN COMMAND...: runs the command on the chosen files whose paths match.
chosen=$(git ls-files --cached --others --exclude-standard -- "$@")
each() {
  local file
  while read -r file; do
    if [[ $file =~ $1 && -f $file ]]; then echo "$file"; fi
  done <<<"$chosen" | xargs --no-run-if-empty "${@:2}"
}

if [[ $mode == format ]]; then
  each '\.(h|cc|cuh|cu)$' clang-format-22 -i
  each '\.py$' ruff check --quiet --select I --fix
  each '\.py$' ruff format --quiet
  buf format --write proto
  exit
fi

# tidy: runs clang-tidy on the groups in which the chosen files compile.
tidy() {
  local file groups
  mapfile -t groups < <(grep -oP '"file": "\K.*/unity_.*(?=")' build/compile_commands.json)
  each '\.cc$' -n 1 | while read -r file; do
    grep -lF "\"$PWD/$file\"" "${groups[@]}" || echo "$file"
  done | sort -u |
    xargs --no-run-if-empty --max-procs "$(nproc)" --max-args 1 clang-tidy-22 --quiet -p build
}

# Against the latest release's tag, or before the first against the last commit.
keeps_released_api() {
  local base
  base=$(git describe --tags --abbrev=0 --match 'v*' 2>/dev/null || echo HEAD)
  git archive "$base" proto | buf breaking proto --against '-#format=tar,subdir=proto'
}

failed=()
check() {
  echo "== $1"
  "${@:2}" || failed+=("$1")
}
check clang-format each '\.(h|cc|cuh|cu)$' clang-format-22 --dry-run --Werror
check 'buf lint' buf lint proto
check 'buf format' buf format --diff --exit-code proto
check 'buf breaking' keeps_released_api
check layers scripts/layers.sh
check actionlint each '^\.github/workflows/' actionlint
check ruff each '\.py$' ruff check --quiet
check 'ruff format' each '\.py$' ruff format --quiet --diff
check mypy each '^(bench|client|eval|examples|scripts)/.*\.py$' mypy --no-error-summary
check shellcheck each '(\.sh|^run|^\.ci/run)$' shellcheck --external-sources
# A build without nvcc has no flags for the CUDA back end.
grep -qs '^MEMSHIFT_CUDA:BOOL=ON' build/CMakeCache.txt ||
  chosen=$(grep -Ev '/(cuda|simulator)/' <<<"$chosen" || true)
check clang-tidy tidy
if ((${#failed[@]} > 0)); then
  echo "Failed: ${failed[*]}" >&2
  exit 1
fi
