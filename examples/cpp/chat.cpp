// Holds a conversation, a line of input for each turn.    Usage: chat [MODEL]
#include <iostream>
#include <retain/retain.hpp>

int main(int argc, char** argv) try {
  const auto model =
      retain::Model::load(argc > 1 ? argv[1] : "HuggingFaceTB/SmolLM2-135M-Instruct");
  retain::Context context;
  retain::Session session(model, {.system = "Answer briefly."});
  for (std::string line; std::getline(std::cin, line); std::cout << '\n') {
    for (const std::string_view piece : session.reply(context, line))
      std::cout << piece << std::flush;
  }
} catch (const retain::Error& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
