// Names the exercise in a smartwatch's frames, which come on standard input as float32.
#include <retain/retain.h>
#include <stdio.h>
#include <stdlib.h>

#include "sensor_model.h"  // From retain convert.

enum { FEATURES = 6, EXERCISES = 7, HERTZ = 50 };
static const char* const names[EXERCISES] = {"PEN", "ABD", "FEL", "IR", "ER", "TRAP", "ROW"};

static void check(retain_status status) {
  if (status == RETAIN_OK) return;
  fprintf(stderr, "%s\n", retain_last_error());
  exit(EXIT_FAILURE);
}

int main(void) {
  retain_model* model;
  retain_context* context;
  retain_stream* stream;
  check(retain_model_load_buffer(sensor_model, sensor_model_size, &model));
  check(retain_context_create(NULL, &context));
  check(retain_stream_create(model, NULL, &stream));

  float frame[FEATURES], scores[EXERCISES];
  for (long count = 1; fread(frame, sizeof frame, 1, stdin) == 1; ++count) {
    check(retain_stream_predict(stream, context, frame, FEATURES, scores, EXERCISES));
    if (count % HERTZ != 0) continue;
    int best = 0;
    for (int i = 1; i < EXERCISES; ++i) best = scores[i] > scores[best] ? i : best;
    printf("%ld s: %s\n", count / HERTZ, names[best]);
    fflush(stdout);
  }

  retain_stream_destroy(stream);
  retain_context_destroy(context);
  retain_model_destroy(model);
}
