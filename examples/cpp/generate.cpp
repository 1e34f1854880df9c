// Has a model go on with a text.    Usage: generate [MODEL]
#include <iostream>
#include <retain/retain.hpp>

int main(int argc, char** argv) try {
  const char* path = argc > 1 ? argv[1] : BUNDLED_MODEL;
  const auto model = retain::Model::load(path);
  const auto tokenizer = retain::Tokenizer::load(path);
  retain::Context context;
  retain::Stream stream(model);
  retain::Sampler sampler({.temperature = 0.8});
  retain::TextDecoder decoder(tokenizer, {.is_at_start = false});

  const char* prompt = "It is a truth";
  std::cout << prompt;
  stream.feed(context, tokenizer.tokens_before_text(model.info().begin_token));
  auto logits = stream.feed(context, tokenizer.encode(prompt));
  for (int step = 0; step < 60; ++step) {
    const retain::Token token = sampler.sample(logits);
    std::cout << decoder.push(token) << std::flush;
    logits = stream.feed(context, {&token, 1});
  }
  std::cout << decoder.finish() << '\n';
} catch (const retain::Error& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
