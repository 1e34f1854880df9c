// Has a model go on with a text.    Usage: generate [MODEL [PROMPT]]
#include <retain/retain.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void check(retain_status status) {
  if (status == RETAIN_OK) return;
  fprintf(stderr, "%s\n", retain_last_error());
  exit(EXIT_FAILURE);
}

int main(int argc, char** argv) {
  const char* path = argc > 1 ? argv[1] : BUNDLED_MODEL;
  const char* prompt = argc > 2 ? argv[2] : "It is a truth";

  retain_model* model;
  retain_context* context;
  retain_stream* stream;
  retain_sampler* sampler;
  retain_model_info info = {.struct_size = sizeof info};
  check(retain_model_load(path, &model));
  check(retain_model_get_info(model, &info));
  check(retain_context_create(NULL, &context));
  check(retain_stream_create(model, NULL, &stream));
  const retain_sampler_options sampling = {.struct_size = sizeof sampling, .temperature = 0.8};
  check(retain_sampler_create(model, &sampling, &sampler));

  retain_tokenizer* tokenizer;
  retain_decoder* decoder;
  const retain_text_options start = {.struct_size = sizeof start, .begin_for = model};
  const retain_text_options sequel = {.struct_size = sizeof sequel, .continues = 1};
  check(retain_tokenizer_load(path, &tokenizer));
  check(retain_decoder_create(tokenizer, &sequel, &decoder));

  retain_token tokens[1024];
  size_t count;
  check(retain_tokenizer_encode(tokenizer, &start, prompt, strlen(prompt), tokens, 1024, &count));
  fputs(prompt, stdout);
  for (int step = 0; step < 60; ++step, count = 1) {
    const float* logits;
    const char* text;
    check(retain_stream_feed(stream, context, tokens, count, &logits));
    check(retain_sampler_sample(sampler, logits, info.vocabulary, &tokens[0]));
    check(retain_decoder_push(decoder, tokens[0], &text, NULL));
    fputs(text, stdout);
  }
  putchar('\n');

  retain_decoder_destroy(decoder);
  retain_tokenizer_destroy(tokenizer);
  retain_sampler_destroy(sampler);
  retain_stream_destroy(stream);
  retain_context_destroy(context);
  retain_model_destroy(model);
}
