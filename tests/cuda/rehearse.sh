#!/usr/bin/env bash
# Usage: rehearse.sh
# Packs tools/gpu-check with the emulator, and runs it: once as it should go, and then with things
# going wrong. compute-sanitizer, PyTorch and FLA need a GPU, so stand_ins/ takes their place.
set -euo pipefail
here=$(dirname "$(readlink -f "$0")")
root=$here/../..
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
export PYTHONDONTWRITEBYTECODE=1
pack="$scratch/a pack"

fail() {
  tail -n 60 said results/steps.log || true
  echo "The rehearsal failed: $*"
  exit 1
}

# ends STATUS COMMAND...
ends() {
  local status=0
  "${@:2}" &>said || status=$?
  ((status == $1)) || fail "${*:2} ended with $status, not $1"
}

# holds FILE PATTERN...
holds() {
  local pattern
  for pattern in "${@:2}"; do grep -qE "$pattern" "$1" || fail "$1 lacks /$pattern/"; done
}
lacks() { ! grep -E "$2" "$1" || fail "$1 has /$2/"; }

rehearse() {
  ends "$1" env "PATH=$here/stand_ins:$PATH" "PYTHONPATH=$here/stand_ins" "${@:2}" \
    "$pack/gpu-check" results
  cmp said results/summary.txt || fail 'it did not print its summary'
}

echo 'Packing'
ends 0 "$root/tools/gpu-check" --pack "$pack" --emulated
tar -xzf "$pack/programs.tar.gz"
lacks <(ldd bin/* | grep -vF "$scratch") 'lib(stdc\+\+|gcc_s|benchmark)'
mkdir -p large/ops && truncate -s 64M large/ops/case
ends 2 env RETAIN_GOLDEN=large "$root/tools/gpu-check" --pack "$pack" --emulated
holds said 'the pack would be [0-9]+ MiB'
ends 2 "$root/tools/gpu-check" --pack large --emulated
holds said 'neither empty nor an earlier pack'

echo 'A run in which all goes well'
few='Attention.TakesEveryWidthOfKernel/f16|AResetSlot|Passes/ret_stirling_t1_f32|WorksFromC'
rehearse 0 "RETAIN_TESTS=$few|OnAFullGpu/(chunkwise_bf16|f16)"
holds said '^device: emulated' '^pass  The checker' '^pass .*initcheck' '^pass  Timing FLA' \
  '^attention/window_1024/f32.* not timed' '^FLA fused_chunk_retention .*not timed' \
  '^retention/gated_delta/bf16.* not timed' '^FLA chunk_gated_delta_rule .*not timed' \
  '^pass  A whole model' '^pass  The tests of whole' '^pass  The command writes' \
  '^RetNet 1.3B/bf16/streams:1 .*not timed' '^RetNet 1.3B/q4/streams:1 .*not timed'
lacks said '[0-9] (ms|GB/s)|^pass  (Forward|Decoding|RetNet)|^skip  (compute|FLA|Each|The)'
lacks <(cut -d, -f3 results/times.csv && cut -d, -f2 results/fla.csv) '[0-9]'
lacks results/models.json 'seconds?[a-z_]*":[0-9]'

echo 'The targets, on made-up times'
# judged FORWARD_RATE STATE_RATE MODEL_RATE FLA...: with a copy rate of 1,700, and kernels of 1 ms.
judged() {
  sed -E "s/(bytes_per_token.:)[0-9]+/\\11/; s/(decode_tokens_per_second.:)null/\\1$3/" \
    results/models.json >made-up.json
  awk -F, -v OFS=, -v "forward=$1" -v "state=$2" '
    $1 == "name" { for (i = 1; i <= NF; ++i) column[$i] = i; print; next }
    { $column["real_time"] = 1; $column["\"held/s\""] = state
      $column["\"bytes/s\""] = $1 ~ /copy/ ? 1700 : forward; print }' results/times.csv >made-up.csv
  printf '%s\n' "${@:4}" | awk -f "$pack/targets.awk" made-up.csv - made-up.json | tail -n 5 |
    cut -c1-4 | paste -s >said
}
judged 1001 1361 1021 chunk_retention,3 fused_chunk_retention,2.01 chunk_gla,1 chunk_gated_delta_rule,2.01
holds said 'pass.pass.pass.pass.pass'
judged 999 1359 1019 chunk_retention,3 fused_chunk_retention,1.99 chunk_gated_delta_rule,1.99
holds said 'MISS.MISS.MISS.MISS.MISS'
judged 1001 1359 null chunk_retention,3
holds said 'pass.skip.MISS.skip.skip'

echo 'A run with a kernel that faults, one that does nothing, and one of FLA missing'
rehearse 1 'RETAIN_TESTS=TakesEveryPreset/(parallel_bf16|chunkwise_f32)|Retention.SilenceLeaves.*chunkwise_bf16' \
  RETAIN_EMULATOR_FAULTS_IN=tiled_mma RETAIN_EMULATOR_SKIPS=chunkwise_fma \
  STAND_IN_FLA_LACKS=chunk_retention
holds said '^FAIL  The conformance' '^FAIL .*tests that failed' '^FAIL  Timing FLA' '^FLA chunk_gla' \
  '^CudaRetention.TakesEveryPreset/parallel_bf16' '^CudaRetention.TakesEveryPreset/chunkwise_f32'
lacks said SilenceLeaves
holds results/steps.log 'a planted fault' 'No later test could run' 'OK \] CudaRetention.SilenceLeaves'
tar -xf results/failed-cases.tar
ends 1 bin/retain check CudaRetention.TakesEveryPreset.chunkwise_f32.safetensors
holds said '^fail +expected.output' '^pass +chunkwise.output'

echo 'A run with no time left, and one with no GPU'
sed -i 's/^last_second=.*/last_second=0/' "$pack/gpu-check"
rehearse 1
holds said '^FAIL  Timing the rest: not done' '^skip  FLA' '^skip  compute-sanitizer'
cp "$here/pack/gpu-check" "$pack"
cp "$root/build/bench/retain_bench" bin/bench
tar -c bin lib | gzip -1 >"$pack/programs.tar.gz"
rehearse 2 CUDA_VISIBLE_DEVICES=
holds said 'Nothing can run.*cuda: .*(driver|GPU)'
