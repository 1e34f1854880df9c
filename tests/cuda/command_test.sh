#!/usr/bin/env bash
# Usage: command_test.sh RETAIN RETAIN_EMULATED CASE HAS_SERVER
# What each of the two programs says about CUDA.
set -euo pipefail
retain=$1 emulated=$2 case=$3 has_server=$4
data=$(dirname "$(readlink -f "$0")")/../data
folder=$(mktemp -d)
trap 'jobs -pr | xargs -r kill; rm -rf "$folder"' EXIT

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
chat=(--model "$data/chat") frames=(--model "$data/frames/model")
for command in generate chat score check 'bench model'; do
  # shellcheck disable=SC2086
  expect 2 "$missing" "$retain" $command "${chat[@]}" --backend cuda </dev/null
done
expect 2 "$missing" "$retain" predict "${frames[@]}" - -o "$folder/out" --backend cuda </dev/null
((!has_server)) || expect 2 "$missing" "$retain" serve "${chat[@]}" --port 0 --backend cuda
for command in tokenize inspect resolution; do
  expect 2 'must be cpu here' "$retain" $command "${chat[@]}" --backend cuda
done
expect 2 'must be cpu here' "$retain" convert --weights q8 -o "$folder/out" --backend cuda
[[ ! -e $folder/out ]]

expect 0 'emulated' "$emulated" apply "$case" -o "$folder/out" --backend cuda --feed 30
expect 0 'pass +expected.output' "$retain" check "$case" --expected "$folder/out"
expect 0 '"subject".*emulated' "$emulated" check --backend cuda --json \
  --streams 1 --heads 1 --tokens 40 --key-dim 8 --value-dim 8 --dtype f16
expect 0 'pass +mask.kept_closes_up' "$emulated" check --backend cuda --op attention \
  --mask window --block 5 --keep 2 --streams 1 --heads 1 --tokens 20 --key-dim 8 --value-dim 8
expect 2 'does not benchmark' "$emulated" bench op --backend cuda

# alike INPUT COMMAND...: it prints on CUDA what it prints on the CPU, and that is not nothing.
alike() {
  "$emulated" "${@:2}" --backend cuda <<<"$1" >"$folder/cuda"
  "$retain" "${@:2}" <<<"$1" | diff - "$folder/cuda"
  [[ -s $folder/cuda ]]
}

alike 'It is' generate - "${chat[@]}" -n 4 --seed 1
alike 'Hi' chat "${chat[@]}" -n 2 --seed 1
expect 0 'cuda, emulated' "$emulated" generate It "${chat[@]}" -n 2 --seed 1 --backend cuda --stats \
  --save-state "$folder/state"
alike '' generate "${chat[@]}" -n 3 --load-state "$folder/state"
perplexity=$("$retain" score "${chat[@]}" --json <<<'It is' | grep -oE '"perplexity":[0-9.]{4}')
expect 0 "$perplexity" "$emulated" score "${chat[@]}" --json --backend cuda <<<'It is'
expect 0 'pass +logits.cpu' "$emulated" check "${chat[@]}" --tokens 3 --backend cuda
expect 0 'pass +outputs.cpu' "$emulated" check "${frames[@]}" --tokens 3 --form chunkwise --backend cuda
# A kernel that does nothing must show.
expect 1 'fail +logits.cpu' env RETAIN_EMULATOR_SKIPS=multiply \
  "$emulated" check "${chat[@]}" --tokens 3 --backend cuda
expect 0 'emulated run is not timed' "$emulated" bench model "${chat[@]}" --backend cuda \
  --prompt-tokens 2 --steps 1 --streams 2

printf '%040d' 0 >"$folder/frames"
predicted() {
  "$1" predict "${frames[@]}" - -o - --backend "$2" <"$folder/frames" | od -An -vf | xargs printf '%.3f '
}
expect 0 "^$(predicted "$retain" cpu)$" predicted "$emulated" cuda

((has_server)) || exit 0
# ask_a_server: starts one, and sends it a request, whose response is on descriptor 3.
ask_a_server() {
  local port body='{"prompt": "It is", "max_tokens": 2, "logprobs": 1, "seed": 1}'
  : >"$folder/log"
  timeout 60 "$emulated" serve "${chat[@]}" --port 0 --backend cuda 2>"$folder/log" &
  until port=$(grep -oP '127.0.0.1:\K\d+' "$folder/log"); do kill -0 $! && sleep 0.05 || exit 1; done
  exec 3<>"/dev/tcp/127.0.0.1/$port"
  printf '%s\r\n' 'POST /v1/completions HTTP/1.1' "Host: 127.0.0.1:$port" 'Connection: close' \
    'Content-Type: application/json' "Content-Length: ${#body}" '' >&3
  printf %s "$body" >&3
}
ask_a_server
expect 0 '"completion_tokens":2' cat <&3

# A GPU that has had a fault serves nobody, so the server ends.
RETAIN_EMULATOR_FAULTS_IN=answer_questions ask_a_server
status=0
wait $! || status=$?
expect 0 '^2 .*a planted fault' echo "$status" "$(tail -n 1 "$folder/log")"
