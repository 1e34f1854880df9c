#include "options.hpp"
#include "text_input.hpp"

namespace retain::cli {
namespace {

struct Tokenize {
  std::string path = "-";
  ModelFlag model;

  ExitStatus operator()() const {
    detail::InputFile input(path);
    const Tokenizer tokenizer = Tokenizer::load(model.path());
    Progress progress = progress_through(input, "tokenizing", !output_is_terminal());
    const char* separator = "";
    std::string line;
    read_tokens(input, tokenizer, 0, progress, [&](std::span<const Token> tokens) {
      line.clear();
      for (const Token token : tokens) {
        line.append(std::exchange(separator, " ")).append(std::to_string(token));
      }
      print(line);
    });
    if (!line.empty()) print("\n");
    return ExitStatus::success;
  }
};

}  // namespace

void add_tokenize(Command program) {
  Command command = program.subcommand("tokenize", "Print the token ids of a text");
  auto& args = command.action<Tokenize>();
  command.text("FILE", "", args.path, "The text; - is standard input, the default");
  args.model.add_to(command);
}

}  // namespace retain::cli
