#!/usr/bin/env bash
# Usage: install_test.sh CMAKE BUILD_DIR
set -euo pipefail
scratch=$(realpath "$(mktemp -d)")
trap 'rm -rf "$scratch"' EXIT

DESTDIR=$scratch "$1" --install "$2" --prefix /first
mv "$scratch/first" "$scratch/moved here"
ln -s "$scratch/moved here/bin/retain" "$scratch/link"
cd /
[[ $("$scratch/link" inspect) == *"$scratch/moved here/share/retain/models/austen"* ]]
[[ -n $("$scratch/link" generate Emma -n 5 --temperature 0) ]]
