#include <nlohmann/json.hpp>

#include "base/strings/utf8.hpp"
#include "interrupt.hpp"
#include "line_reader.hpp"
#include "writing.hpp"

namespace retain::cli {
namespace {

struct ChatFlags : WritingFlags {
  std::optional<std::string> system;
  bool as_json = false;

  void operator()() const;
};

/// It is UTF-8 whatever the input is, but may well be the contents of a file.
std::optional<std::string> system_prompt(const ChatFlags& flags) {
  if (!flags.system) return std::nullopt;
  const bool is_valid = detail::valid_prefix(*flags.system) == flags.system->size();
  // The session names what is not valid.
  return TextCleaner({{}, flags.text.is_raw || !is_valid}, "--system").clean(*flags.system);
}

class Chat : Writing {
 public:
  explicit Chat(const ChatFlags& chosen)
      : Writing(chosen, system_prompt(chosen)), as_json_(chosen.as_json) {
    // Before anybody types.
    require(flags.model.given.has_value(),
            "the bundled model has no chat template; name one that can talk with --model");
    const ChatTemplate usable(session.stream().model().tokenizer());
    require(session.stream().position() == 0 || !session.messages().empty(),
            flags.load_path.value_or(""),
            " holds a plain text, which goes on with 'retain generate', and not a conversation");
  }

  void run() {
    catch_interrupts();
    take_turns([&] { converse(); });
    save();
    report(false);
  }

 private:
  void converse() {
    LineReader keyboard(flags.text, false);
    if (keyboard.is_terminal()) {
      print_note(
          "Enter sends a message, and \\ before it adds a line. Ctrl-C stops a reply, and "
          "Ctrl-D ends.");
    }
    Index number = 0;
    while (const std::optional<std::string> line = keyboard.next()) {
      ++number;
      if (keyboard.is_terminal() && line->empty()) continue;
      try {
        session.reply(context, *line, options);
      } catch (const Error& error) {
        require(keyboard.is_terminal(), "line ", number, ": ", error.what());
        print_error(error.what());
        continue;
      }
      write_reply();
      if (keyboard.is_terminal()) dismiss_ctrl_c();
    }
  }

  void write_reply() {
    std::string content;
    try {
      finish([&](std::string_view text) { as_json_ ? void(content += text) : show(text); },
             [] { return false; });
    } catch (const Error&) {
      session.cancel();
      end_reply(content + Pieces(session, context).text());
      throw;
    }
    end_reply(content);
    if (session.generation().ending == Ending::length && !flags.count && !as_json_) {
      print_error(concat("the reply was cut at ", GenerateOptions::kReplyTokens,
                         " tokens; -n allows more"));
    }
  }

  void end_reply(const std::string& content) {
    const Generation& turn = session.generation();
    const nlohmann::ordered_json result = {{"content", content},
                                           {"finish_reason", name_of(turn.ending)},
                                           {"tokens_read", turn.tokens_read},
                                           {"tokens_written", turn.tokens_written},
                                           {"position", session.stream().position()}};
    show(as_json_ ? json_line(result.dump()) : content + "\n");
    sight.follow(session.stream());
  }

  bool as_json_;
};

void ChatFlags::operator()() const {
  const Outputs outputs = validate();
  Chat(*this).run();
}

}  // namespace

void add_chat(CLI::App& program) {
  CLI::App& command =
      *program.add_subcommand("chat", "Hold a conversation, a line of input for each turn");
  auto& args = add_action<ChatFlags>(command);
  add_text(command, "--system", "TEXT", args.system,
           "The system prompt, which always stays in sight");
  command.add_flag("--json", args.as_json, "Print one JSON object for each turn");
  args.add_to(command, GenerateOptions::kReplyTokens);
}

}  // namespace retain::cli
