#!/usr/bin/env bash
# Usage: golden.sh PROGRAM FOLDER
# Has `PROGRAM check --backend cuda` hold every case in the folder, in each form, to the float64
# reference: in float32, and again on inputs rounded to bfloat16.
set -euo pipefail

check_case() {
  local report
  if ! report=$("$1" check "$2" --backend cuda --dtype "$3" --threads 1 2>&1); then
    echo "$report"
    return 1
  fi
  echo "${2##*/} in $3: ${report##*$'\n'}"
}
export -f check_case

# With no case in the folder, the pattern stays as it is and fails.
for file in "$2"/*.safetensors; do
  printf '%s\0' "$1" "$file" f32 "$1" "$file" bf16
done | xargs -0 -n 3 -P "${RETAIN_JOBS:-$(nproc)}" bash -c 'check_case "$@"' -
