#!/usr/bin/env bash
# Usage: exports.sh BUILD_DIR
# libretain.so must export the public API, and nothing else.
set -euo pipefail
export LC_ALL=C
headers=$(dirname "$0")/../../include/retain

# Without their parameters, which may name anything.
names() { cut -d' ' -f3- | sed -E 's/^(typeinfo( name)?|vtable) for //; s/\[abi:cxx11\]//; s/\(.*//' | sort -u; }
exported=$(nm -DC --defined-only "$1/libretain.so" | names)

in_c=$(grep -vE '^static|^ *//' "$headers/retain.h" | grep -oE '\bretain_\w+\(' | tr -d '(')
# An internal constructor has the name of the public ones, so it is known by its parameters.
constructor='::(\w+)::\1\(.*detail::'
internal=$(grep -hoP 'RETAIN_INTERNAL(?! explicit)[^(;]*?\b\K\w+(?=[(;])' "$headers"/*.hpp | paste -sd'|')
in_cpp=$(nm -C --defined-only "$1"/libretain_*.a | grep ' T retain::' | grep -vE "$constructor" | names |
  grep -vE "::(detail|cpu|c|gpu|reference)::|::($internal)$")

diff <(printf '%s\n' "$in_c" "$in_cpp" retain::{Busy,Error} | sort -u) <(echo "$exported")
echo "It exports the $(wc -l <<<"$in_c") functions of retain.h and $(wc -l <<<"$in_cpp") names of C++."
