// Streams float frames through retention as an audio callback would: in blocks of any size, in the
// application's own memory, and with no lock, allocation or system call on the way.
//
// With constant queries and keys, retention is a resonator: y_m = Σ_n λ^(m−n) cos((m−n)·θ) x_n.
// Here four heads listen for four notes in a stereo signal.
#include <math.h>
#include <retain/retain.h>
#include <stdio.h>
#include <stdlib.h>

enum { NOTES = 4, CHANNELS = 2, MOST_FRAMES = 256, RATE = 48000, PLAYED = 2 };
static const double hertz[NOTES] = {262, 330, 440, 523};
static const double turn = 6.283185307179586;
static const double leak = 0.002;

static retain_op* op;
static retain_context* context;
static retain_state* state;

static void check(retain_status status) {
  if (status == RETAIN_OK) return;
  fprintf(stderr, "%s\n", retain_last_error());
  exit(EXIT_FAILURE);
}

/// From `input`, [frames, CHANNELS], to `output`, [frames, NOTES, CHANNELS].
static retain_status process(const float* input, float* output, int frames) {
  static const float unit[2] = {1, 0};
  // A stride of 0 repeats one query and one key for every head and frame.
  const retain_view q = {unit, RETAIN_F32, NOTES, frames, 2, 0, 0, 1};
  const retain_view k = {unit, RETAIN_F32, 1, frames, 2, 0, 0, 1};
  const retain_view v = retain_view_tokens_first(input, frames, 1, CHANNELS);
  const retain_view out = retain_view_tokens_first(output, frames, NOTES, CHANNELS);
  return retain_op_run(op, context, state, &q, &k, &v, &out, RETAIN_FORM_CHUNKWISE);
}

int main(void) {
  double theta[NOTES], log_decay[NOTES];
  for (int note = 0; note < NOTES; ++note) {
    theta[note] = turn * hertz[note] / RATE;
    log_decay[note] = -leak;
  }
  const retain_spec spec = {.struct_size = sizeof spec,
                            .theta = theta,
                            .theta_count = NOTES,
                            .log_decay = log_decay,
                            .log_decay_count = NOTES,
                            .heads = NOTES,
                            .key_dim = 2,
                            .value_dim = CHANNELS,
                            .kv_heads = 1,
                            .scale = 2 * leak};  // For a gain of 1 on the note.
  check(retain_op_create_retention(&spec, &op));

  retain_context_options for_context = {.struct_size = sizeof for_context};
  check(retain_op_context_memory_size(op, &for_context, &for_context.memory_size));
  for_context.memory = malloc(for_context.memory_size);
  check(retain_context_create(&for_context, &context));

  retain_state_options for_state = {.struct_size = sizeof for_state};
  check(retain_state_memory_size(op, &for_state, &for_state.memory_size));
  for_state.memory = malloc(for_state.memory_size);
  check(retain_state_create(op, &for_state, &state));

  static float input[MOST_FRAMES][CHANNELS], output[MOST_FRAMES][NOTES][CHANNELS];
  float peak[NOTES] = {0};
  for (int done = 0, frames; done < RATE; done += frames) {
    frames = 1 + rand() % MOST_FRAMES;
    for (int i = 0; i < frames; ++i) {
      input[i][0] = input[i][1] = (float)sin(theta[PLAYED] * (done + i));
    }
    check(process(&input[0][0], &output[0][0][0], frames));
    for (int i = 0; i < frames && done > RATE / 2; ++i) {
      for (int note = 0; note < NOTES; ++note) peak[note] = fmaxf(peak[note], output[i][note][0]);
    }
  }

  int mistakes = 0;
  printf("In %zu bytes, a second of %g Hz:\n", for_context.memory_size + for_state.memory_size,
         hertz[PLAYED]);
  for (int note = 0; note < NOTES; ++note) {
    printf("  %g Hz  %.2f\n", hertz[note], peak[note]);
    mistakes += note == PLAYED ? !(fabsf(peak[note] - 1) < 0.01F) : !(peak[note] < 0.25F);
  }

  retain_state_destroy(state);
  retain_context_destroy(context);
  retain_op_destroy(op);
  free(for_state.memory);
  free(for_context.memory);
  return mistakes == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
