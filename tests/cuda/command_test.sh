#!/usr/bin/env bash
# Usage: command_test.sh RETAIN RETAIN_EMULATED CASE
# What each of the two programs says about CUDA.
set -euo pipefail
retain=$1 emulated=$2 case=$3
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT

# expect STATUS PATTERN COMMAND...
expect() {
  local status=0 output
  output=$("${@:3}" 2>&1) || status=$?
  if ((status != $1)) || ! grep -qE "$2" <<<"$output"; then
    printf '%s\nended with %d, not %d and /%s/:\n%s\n' "${*:3}" "$status" "$1" "$2" "$output"
    exit 1
  fi
}

# With every GPU hidden, it starts, says what is missing, and does not fall back to the CPU.
export CUDA_VISIBLE_DEVICES=
missing='cuda: .*(driver|GPU)'
expect 2 "$missing" "$retain" apply "$case" -o "$folder/out" --backend cuda
expect 2 "$missing" "$retain" check --backend cuda
expect 2 "$missing" "$retain" bench op --backend cuda
[[ ! -e $folder/out ]]

expect 0 'emulated' "$emulated" apply "$case" -o "$folder/out" --backend cuda --feed 30
expect 0 'pass +expected.output' "$retain" check "$case" --expected "$folder/out"
expect 0 '"subject".*emulated' "$emulated" check --backend cuda --json \
  --streams 1 --heads 1 --tokens 40 --key-dim 8 --value-dim 8 --dtype f16
expect 0 'pass +mask.kept_closes_up' "$emulated" check --backend cuda --op attention \
  --mask window --block 5 --keep 2 --streams 1 --heads 1 --tokens 20 --key-dim 8 --value-dim 8
expect 2 'does not benchmark' "$emulated" bench op --backend cuda
