#include "options.hpp"
#include "retain/chat.hpp"
#include "text_input.hpp"

namespace retain::cli {
namespace {

/// The JSON reader's own limit, which here also ends an input that has no end.
constexpr std::size_t kLongestConversation = std::size_t{100} << 20;

std::vector<Token> read_conversation(detail::InputFile& input, const Tokenizer& tokenizer,
                                     Progress& progress) {
  const ChatTemplate chat(tokenizer);
  std::string messages;
  TextCleaner raw({{}, true}, input.name());
  read_text(input, raw, progress, [&](std::string_view bytes, bool /*is_last*/) {
    messages += bytes;
    require(std::max(messages.size(), input.size().value_or(0)) <= kLongestConversation,
            input.name(), " has more than ", kLongestConversation >> 20, " MiB of messages");
  });
  try {
    return chat.encode_json(messages);
  } catch (const Error& error) {
    fail(input.name(), ": ", error.what());
  }
}

/// Of the bytes as they are, in constant memory.
void read_tokens(detail::InputFile& input, const Tokenizer& tokenizer, Progress& progress,
                 const TokenSink& sink) {
  TextCleaner raw({{}, true}, input.name());
  TextEncoder encoder(tokenizer);
  read_text(input, raw, progress, [&](std::string_view bytes, bool is_last) {
    std::vector<Token> tokens;
    encoder.push(bytes, tokens);
    if (is_last) encoder.finish(tokens);
    sink(tokens);
  });
}

struct Tokenize {
  std::optional<std::string> path;
  std::optional<std::string> chat_path;
  ModelFlag model;

  Tokenizer load_tokenizer() const {
    try {
      return Tokenizer::load(model.path());
    } catch (const Error&) {
      // A model of frames can say what it is for instead.
      if (const auto loaded = try_model(); loaded && loaded->info().input_dim > 0)
        return loaded->tokenizer();
      throw;
    }
  }

  std::optional<Model> try_model() const {
    try {
      return model.load();
    } catch (const Error&) {
      return std::nullopt;
    }
  }

  void operator()() const {
    require(!path || !chat_path, "give either FILE or --chat, not both");
    detail::InputFile input(chat_path.value_or(path.value_or("-")));
    const Tokenizer tokenizer = load_tokenizer();
    Progress progress = progress_through(input, "tokenizing", !output_is_terminal());
    const char* separator = "";
    const TokenSink print_ids = [&](std::span<const Token> tokens) {
      std::string line;
      for (const Token token : tokens) {
        line.append(std::exchange(separator, " ")).append(std::to_string(token));
      }
      print(line);
    };
    if (chat_path) {
      print_ids(read_conversation(input, tokenizer, progress));
    } else {
      read_tokens(input, tokenizer, progress, print_ids);
    }
    if (*separator != '\0') print("\n");
  }
};

}  // namespace

void add_tokenize(CLI::App& program) {
  CLI::App& command = *program.add_subcommand("tokenize", "Print the token ids of a text");
  auto& args = add_action<Tokenize>(command);
  add_text(command, "FILE", "", args.path, "The text; - is standard input, the default");
  add_text(command, "--chat", "F", args.chat_path,
           "In place of a text, a JSON list of messages for the model's chat template");
  args.model.add_to(command);
  add_cpu_backend(command, "tokenizing runs no model");
}

}  // namespace retain::cli
