// Has a model go on with a text.    Usage: generate [MODEL]
#include <iostream>
#include <retain/retain.hpp>

int main(int argc, char** argv) try {
  retain::Context context;
  retain::Session session(retain::Model::load(argc > 1 ? argv[1] : BUNDLED_MODEL));

  const char* prompt = "It is a truth";
  std::cout << prompt;
  for (const std::string_view piece : session.generate(context, prompt, {.max_tokens = 60})) {
    std::cout << piece << std::flush;
  }
  std::cout << '\n';
} catch (const retain::Error& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
