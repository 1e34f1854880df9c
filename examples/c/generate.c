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
  retain_session* session;
  check(retain_model_load(path, &model));
  check(retain_context_create(NULL, &context));
  check(retain_session_create(model, NULL, &session));

  const int64_t count = 60;
  const retain_generate_options options = {.struct_size = sizeof options, .max_tokens = &count};
  check(retain_session_generate(session, context, prompt, strlen(prompt), &options));
  const char* piece = prompt;
  while (piece != NULL) {
    fputs(piece, stdout);
    check(retain_session_next(session, context, &piece, NULL));
  }
  putchar('\n');

  retain_session_destroy(session);
  retain_context_destroy(context);
  retain_model_destroy(model);
}
