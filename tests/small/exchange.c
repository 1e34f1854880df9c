// Runs on each target of the small build, in a folder with given.state and frames.f32. It goes on
// from that state, prints the outputs, and leaves saved.state. Then it tries damage and subnormals.
#include <retain/retain.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

extern const unsigned char sensor_model[];
extern const size_t sensor_model_size;

#define REQUIRE(condition) require(condition, #condition)

static void require(int condition, const char* text) {
  if (condition) return;
  fprintf(stderr, "Not so: %s\nThe last error: %s\n", text, retain_last_error());
  exit(EXIT_FAILURE);
}

static void go_on(retain_context* context) {
  enum { BLOCK = 11, WIDEST = 16 };
  static char state[1 << 16];
  static float frames[BLOCK * WIDEST], outputs[BLOCK * WIDEST];
  retain_model* model;
  retain_stream* stream;
  retain_model_info info = {.struct_size = sizeof info};
  REQUIRE(retain_model_load_buffer(sensor_model, sensor_model_size, &model) == RETAIN_OK);
  REQUIRE(retain_model_get_info(model, &info) == RETAIN_OK);
  REQUIRE(info.input_dim <= WIDEST && info.output_dim <= WIDEST);
  REQUIRE(retain_stream_create(model, NULL, &stream) == RETAIN_OK);

  FILE* given = fopen("given.state", "rb");
  FILE* input = fopen("frames.f32", "rb");
  FILE* saved = fopen("saved.state", "wb");
  REQUIRE(given != NULL && input != NULL && saved != NULL);
  size_t size = fread(state, 1, sizeof state, given);
  REQUIRE(retain_stream_load_buffer(stream, NULL, state, size) == RETAIN_OK);
  for (size_t count; (count = fread(frames, info.input_dim * sizeof(float), BLOCK, input)) > 0;) {
    REQUIRE(retain_stream_predict(stream, context, frames, count * info.input_dim, outputs,
                                  count * info.output_dim) == RETAIN_OK);
    fwrite(outputs, info.output_dim * sizeof(float), count, stdout);
  }
  REQUIRE(retain_stream_save_buffer(stream, NULL, state, sizeof state, &size) == RETAIN_OK);
  REQUIRE(fwrite(state, 1, size, saved) == size && fclose(saved) == 0);
  retain_stream_destroy(stream);
  retain_model_destroy(model);
}

static int is_refused(const void* bytes, size_t size, const char* cause) {
  retain_model* model;
  return retain_model_load_buffer(bytes, size, &model) == RETAIN_ERROR_DATA &&
         strstr(retain_last_error(), cause) != NULL;
}

static void refuse_damage(void) {
  unsigned char* copy = malloc(sensor_model_size);
  REQUIRE(copy != NULL);
  memcpy(copy, sensor_model, sensor_model_size);
  REQUIRE(is_refused(copy, sensor_model_size - 1, "cut short"));
  REQUIRE(is_refused(copy, 100, "cut short"));
  // Closely at first, where the header is.
  for (size_t at = 0; at < sensor_model_size; at += 1 + at / 8) {
    copy[at] ^= 1 << at % 8;
    REQUIRE(is_refused(copy, sensor_model_size, at > 8192 ? "checksum" : "the buffer"));
    copy[at] = sensor_model[at];
  }
  char* name = (char*)copy;
  while (memcmp(name, "checksum", 8) != 0) ++name;
  *name = 'C';
  REQUIRE(is_refused(copy, sensor_model_size, "has no checksum"));
  memset(copy, 0xFF, sensor_model_size);  // Erased flash.
  REQUIRE(is_refused(copy, sensor_model_size, "not a safetensors file"));
  free(copy);
}

/// The kernels flush them, and leave the caller's mode as it was.
static void flush_subnormals(retain_context* context) {
  const double zero = 0;
  const retain_spec spec = {.struct_size = sizeof spec,
                            .theta = &zero,
                            .theta_count = 1,
                            .log_decay = &zero,
                            .log_decay_count = 1,
                            .heads = 1,
                            .key_dim = 2,
                            .value_dim = 2,
                            .scale = 1};
  retain_op* op;
  retain_state* state;
  REQUIRE(retain_op_create_retention(&spec, &op) == RETAIN_OK);
  REQUIRE(retain_state_create(op, NULL, &state) == RETAIN_OK);
  const float unit[2] = {1, 0}, values[2] = {1e-40F, 1e-30F};
  float outputs[2];
  const retain_view qk = retain_view_tokens_first(unit, 1, 1, 2);
  const retain_view v = retain_view_tokens_first(values, 1, 1, 2);
  const retain_view out = retain_view_tokens_first(outputs, 1, 1, 2);
  REQUIRE(retain_op_run(op, context, state, &qk, &qk, &v, &out, RETAIN_FORM_CHUNKWISE) == 0);
  REQUIRE(outputs[0] == 0 && outputs[1] == values[1]);
  const volatile float subnormal = values[0];
  REQUIRE(subnormal + subnormal > 0);
}

#if defined(__linux__)
static void use_files(void) {
  retain_model* model;
  retain_stream* stream;
  REQUIRE(retain_model_load(".", &model) != RETAIN_OK && strstr(retain_last_error(), "convert"));
  REQUIRE(retain_model_load("given.state", &model) != RETAIN_OK);
  REQUIRE(strstr(retain_last_error(), "no whole model") != NULL);
  REQUIRE(retain_model_load("sensor.safetensors", &model) == RETAIN_OK);
  REQUIRE(retain_stream_create(model, NULL, &stream) == RETAIN_OK);
  REQUIRE(retain_stream_load(stream, NULL, "saved.state") == RETAIN_OK);
  REQUIRE(retain_stream_save(stream, NULL, "saved.state") == RETAIN_OK);
}
#endif

int main(void) {
  retain_context* context;
  REQUIRE(retain_context_create(NULL, &context) == RETAIN_OK);
  go_on(context);
#if defined(__linux__)
  use_files();
#endif
  refuse_damage();
  flush_subnormals(context);
  return EXIT_SUCCESS;
}
