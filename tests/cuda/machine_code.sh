#!/usr/bin/env bash
# Usage: machine_code.sh LIBRARY
# Fails if a kernel spills registers, or if one for tensor cores lacks their instructions.
# It needs cuobjdump and nvdisasm.
set -euo pipefail

cuobjdump --dump-sass "$1" | awk '
  function judge(  fast, lacks, spills) {
    if (name == "") return
    fast = name ~ /_mma/
    tensor_kernels += fast
    lacks = fast && !(count["HMMA"] && count["LDSM"] && count["LDGSTS"])
    # Products, by their Format: float32, float16, and the two of integers.
    if (name ~ /multiply.*FormatE0/) lacks = count["HMMA"] > 0
    if (name ~ /multiply.*FormatE1/) lacks = !count["HMMA"]
    if (name ~ /multiply.*FormatE[23]/) lacks = !count["IMMA"]
    spills = count["STL"] + count["LDL"]
    printf "%-6s %-4s %4d HMMA %4d LDSM %3d LDGSTS %3d spills  %s\n", kernel_arch,
      lacks || spills ? "FAIL" : "ok", count["HMMA"], count["LDSM"], count["LDGSTS"], spills, name
    failures += lacks || spills
    split("", count)
  }
  $1 == "arch" { arch = $3 }
  $1 == "Function" { judge(); name = $3; kernel_arch = arch }
  $1 ~ /^\/\*[0-9a-f]+\*\/$/ { split($2 ~ /^@/ ? $3 : $2, parts, "."); ++count[parts[1]] }
  END {
    judge()
    if (tensor_kernels == 0) print "There is no kernel for tensor cores."
    exit failures > 0 || tensor_kernels == 0
  }'
