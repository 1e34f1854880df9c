#!/usr/bin/env bash
# Usage: size.sh COMPILER LIBRETAIN_CORE NAME
# Links every function that the library exports, in C and C++, into an empty program.
set -euo pipefail
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
limit=250000

mapfile -t keep < <(readelf -sW "$2" |
  awk '$4 == "FUNC" && $5 == "GLOBAL" && $6 == "DEFAULT" && $7 != "UND" { print "-Wl,-u," $8 }')
((${#keep[@]} > 50))
echo 'int main() {}' >"$scratch/main.cpp"
"$1" -s -Wl,--gc-sections "$scratch/main.cpp" -o "$scratch/empty"
"$1" -s -Wl,--gc-sections "$scratch/main.cpp" "${keep[@]}" "$2" -pthread -o "$scratch/whole"
added=$(($(stat -c %s "$scratch/whole") - $(stat -c %s "$scratch/empty")))
echo "$3: $added bytes, of at most $limit"
((added <= limit))
