# Usage: awk -f targets.awk TIMES FLA MODELS
# Prints Google Benchmark's CSV, against_fla.py's, and the JSON of `retain bench model` as one table,
# and holds them to the targets.
# A time that is not a number is the emulator's, and is neither printed nor judged.
BEGIN { FS = ","; print "" }
{ gsub(/"/, "") }
$1 == "name" { for (i = 1; i <= NF; ++i) column[$i] = i; next }
NF < 2 { next }

# One object names a run, and the next has its results.
/^[{]/ {
  gsub(/[{}]/, "")
  for (i = 1; i <= NF; ++i) { split($i, pair, ":"); model[pair[1]] = pair[2] }
  if (/^weights:/) next
  name = "RetNet 1.3B/" model["weights"] "/streams:" model["streams"]
  tokens = model["decode_tokens_per_second"] + 0
  if (!tokens) { printf "%-78s ran, but was not timed\n", name; next }
  rate = model["bytes_per_token"] * tokens / model["streams"]
  if (name ~ /bf16\/streams:1$/) model_rate = rate
  printf "%-78s %8.3f ms", name, 1000 * model["streams"] / tokens
  show_rate(rate)
  printf " %.0f tokens/s, and %.0f of a prompt\n", tokens, model["prefill_tokens_per_second"]
  next
}

{
  name = $1
  sub(/(\/iterations:1)?\/manual_time$/, "", name)
  is_ours = NF > 2
  ms = is_ours ? $column["real_time"] : $2
  if (!is_ours) name = "FLA " name
  if (ms !~ /^[0-9]/) { printf "%-78s ran, but was not timed\n", name; next }
  printf "%-78s %8.3f ms", name, ms
}

is_ours {
  rate = $column["bytes/s"] + 0
  if (name == "copy") copy = rate
  show_rate(rate)
  if (name ~ /gated_delta\/bf16\/streams:8\/heads:16\//) delta = ms + 0
  if (name ~ /chunkwise\/bf16\/streams:8\/heads:16\//) { forward = ms + 0; forward_rate = rate }
  if (name ~ /chunkwise\/bf16\/streams:256\/heads:16\//) state_rate = $column["held/s"] + 0
}

$1 == "chunk_retention" || $1 == "fused_chunk_retention" {
  if (!rivals++ || ms + 0 < rival_ms) { rival = $1; rival_ms = ms + 0 }
}

$1 == "chunk_gated_delta_rule" { rival_delta = ms + 0 }

{ print "" }

function show_rate(rate) {
  printf " %6.0f GB/s", rate / 1e9
  if (copy) printf " %4.0f%% of copy", 100 * rate / copy
}

function judge(is_met, text) { print (is_met ? "pass" : "MISS") "  " text }

END {
  print ""
  if (forward && copy) {
    judge(copy <= 1.7 * forward_rate,
      sprintf("Forward takes %.2f times as long as copying its bytes; the target is at most 1.7",
        copy / forward_rate))
  } else print "skip  Forward against the copy: a time is missing"

  # Beating one of FLA's two kernels proves nothing, but losing to it does.
  if (forward && (rivals == 2 || rivals && rival_ms < 2 * forward)) {
    judge(rival_ms >= 2 * forward,
      sprintf("Forward is %.2f times as fast as FLA's %s; the target is at least 2",
        rival_ms / forward, rival))
  } else print "skip  Forward against FLA: a time is missing"

  if (state_rate && copy) {
    judge(state_rate >= 0.8 * copy,
      sprintf("Decoding reads the state at %.0f%% of the copy bandwidth; the target is at least 80%%",
        100 * state_rate / copy))
  } else print "skip  Decoding against the copy: a time is missing"

  if (delta && rival_delta) {
    judge(rival_delta >= 2 * delta,
      sprintf("The gated delta rule is %.2f times as fast as FLA's; the target is at least 2",
        rival_delta / delta))
  } else print "skip  Gated delta rule against FLA: a time is missing"

  if (model_rate && copy) {
    judge(model_rate >= 0.6 * copy,
      sprintf("RetNet 1.3B reads its weights and state at %.0f%% of the copy bandwidth; " \
        "the target is at least 60%%", 100 * model_rate / copy))
  } else print "skip  RetNet 1.3B against the copy: a time is missing"
}
