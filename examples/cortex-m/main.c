// Streams frames through a model that lies in flash, on a Cortex-M7 with no operating system.
// Standard input stands for the sensor: raw float32 frames come from there, and their outputs go to
// standard output. What that took goes to standard error.
#include <retain/retain.h>
#include <stdio.h>
#include <stdlib.h>

#include "board.h"

extern const unsigned char sensor_model[];
extern const size_t sensor_model_size;

static retain_model_info info = {.struct_size = sizeof info};
static retain_context* context;
static retain_stream* stream;
static float *frame, *output;

/// All of the allocating happens here.
static retain_status set_up(void) {
  retain_model* model;
  retain_context_options options = {.struct_size = sizeof options, .block_limit = 1};
  retain_status status = retain_model_load_buffer(sensor_model, sensor_model_size, &model);
  if (status == RETAIN_OK) status = retain_model_get_info(model, &info);
  if (status == RETAIN_OK) status = retain_stream_create(model, NULL, &stream);
  if (status == RETAIN_OK) {
    status = retain_model_context_memory_size(model, &options, 0, &options.memory_size);
  }
  if (status != RETAIN_OK) return status;
  options.memory = malloc(options.memory_size);
  frame = malloc((info.input_dim + info.output_dim) * sizeof(float));
  if (options.memory == NULL || frame == NULL) {
    fputs("There is no memory for the context.\n", stderr);
    exit(EXIT_FAILURE);
  }
  output = frame + info.input_dim;
  return retain_context_create(&options, &context);
}

int main(void) {
  static char input_buffer[256], output_buffer[256];
  setvbuf(stdin, input_buffer, _IOFBF, sizeof input_buffer);
  setvbuf(stdout, output_buffer, _IOFBF, sizeof output_buffer);
  if (set_up() != RETAIN_OK) {
    fprintf(stderr, "%s\n", retain_last_error());
    return EXIT_FAILURE;
  }
  const unsigned stack_to_set_up = board_stack_bytes();
  const unsigned calls_to_set_up = board_heap_calls();

  unsigned long frames = 0, most_ticks = 0;
  uint64_t all_ticks = 0;
  while (fread(frame, info.input_dim * sizeof(float), 1, stdin) == 1) {
    const uint32_t start = board_clock();
    const retain_status status =
        retain_stream_predict(stream, context, frame, info.input_dim, output, info.output_dim);
    const uint32_t ticks = board_ticks_since(start);
    if (status != RETAIN_OK) {  // The stream is as it was, and takes the next frame.
      fprintf(stderr, "%s\n", retain_last_error());
      continue;
    }
    fwrite(output, sizeof(float), info.output_dim, stdout);
    ++frames;
    all_ticks += ticks;
    if (ticks > most_ticks) most_ticks = ticks;
  }

  const unsigned long per_tick = board_instructions_per_tick();
  fprintf(stderr, "frames: %lu\n", frames);
  fprintf(stderr, "heap calls: %u to set up, %u since\n", calls_to_set_up,
          board_heap_calls() - calls_to_set_up);
  fprintf(stderr, "RAM: %u bytes\n", board_ram_bytes());
  fprintf(stderr, "stack: %u bytes to set up, %u since\n", stack_to_set_up, board_stack_bytes());
  fprintf(stderr, "instructions for a frame, under emulation: mean %u, worst %lu (%lu a tick)\n",
          frames > 0 ? (unsigned)(all_ticks * per_tick / frames) : 0, most_ticks * per_tick,
          per_tick);
  return EXIT_SUCCESS;
}
