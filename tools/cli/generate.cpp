#include "interrupt.hpp"
#include "line_reader.hpp"
#include "text_input.hpp"
#include "writing.hpp"

namespace retain::cli {
namespace {

struct GenerateFlags : WritingFlags {
  std::string prompt;
  bool is_interactive = false;

  void operator()() const;
};

class Continuation : Writing {
 public:
  explicit Continuation(const GenerateFlags& chosen) : Writing(chosen), flags_(chosen) {
    options.pause = flags.save_path && !flags_.is_interactive;
    start();  // The sampler must know its window before the prompt goes by.
  }

  void run() {
    catch_interrupts();
    read_prompt();
    if (flags_.is_interactive) {
      take_turns([&] { converse(); });
    } else {
      write();
    }
    session.put_back(output.unwritten());
    save();
    if (!flags_.is_interactive && output_is_terminal()) show("\n");
    report(!output_is_terminal() && !flags_.is_interactive);
    require(!is_full_, "stopped at the token limit of ", session.stream().token_limit().value_or(0),
            ", since causal attention keeps every token; ",
            flags.save_path ? "the state is saved, and goes on with a higher --token-limit"
                            : "raise --token-limit, or go on in less memory with --mask window "
                              "--block N, and --keep K");
  }

 private:
  void start() {
    session.generate(context, std::span<const Token>(), options);
    options.sampling.seed = session.generation().sampling.seed;
  }

  /// An interrupt does not cut `all` short, unless nothing could go on from them.
  void take(std::span<const Token> all) {
    const bool may_go_on = flags.save_path || flags_.is_interactive;
    feed_in_pieces(all, piece_for(flags.run.feed), [&](std::span<const Token> tokens) {
      if (may_go_on || !is_interrupted()) session.feed(context, tokens);
      sight.follow(session.stream());
    });
  }

  /// A turn that does not fit is left out whole, so that the turns before it can still be saved.
  void read_turn(std::string line) {
    const bool starts_with_word = !line.empty() && line.find_first_of(" \t\n") != 0;
    if (starts_with_word && session.is_in_word()) line.insert(line.begin(), ' ');
    const std::vector<Token> tokens = session.encode(line);
    if (!stops_at_limit(std::ssize(tokens))) take(tokens);
  }

  /// Whether the stream lacks room for so many more tokens, or has lacked it before.
  bool stops_at_limit(Index tokens) {
    const std::optional<Index> limit = session.stream().token_limit();
    const auto position = static_cast<Index>(session.stream().position());
    is_full_ = is_full_ || (limit && tokens > *limit - position);
    return is_full_;
  }

  /// Whether a later run can finish half a character.
  bool prompt_goes_on() const { return flags.save_path && flags.count == 0; }

  /// Like the next, returns how many bytes it has read.
  std::size_t read_input() {
    detail::InputFile input("-");
    TextCleaner cleaner(flags.text, input.name(), session.half_character());
    Progress progress = progress_through(input, "reading the prompt");
    read_text(
        input, cleaner, progress,
        [&](std::string_view text, bool is_last) { take(session.encode(text, is_last)); },
        prompt_goes_on());
    return cleaner.offset();
  }

  std::size_t read_argument() {
    const Progress progress("reading the prompt");
    TextCleaner cleaner(flags.text, "the prompt", session.half_character());
    std::string_view rest = flags_.prompt;
    while (!rest.empty() && (!is_interrupted() || cleaner.is_after_return())) {
      const std::string_view bytes = rest.substr(0, kReadBytes);
      rest.remove_prefix(bytes.size());
      take(session.encode(cleaner.push(bytes), false));
      cleaner.require_valid();
    }
    take(session.encode(rest.empty() ? cleaner.finish(prompt_goes_on()) : cleaner.interrupt()));
    return cleaner.offset();
  }

  void read_prompt() {
    const std::size_t bytes = flags_.prompt == "-" ? read_input() : read_argument();
    if (!is_interrupted()) return;
    print_error(concat("interrupted after reading ", bytes, " bytes of the prompt"));
  }

  void write() {
    const Index count = options.max_tokens.value_or(GenerateOptions::kTextTokens);
    Progress progress("generating", "tokens", count, !output_is_terminal());
    start();
    finish([&](std::string_view text) { show(text); },
           [&] {
             progress.advance(1);
             sight.follow(session.stream());
             return count != 0 && stops_at_limit(1);
           });
    sight.follow(session.stream());
  }

  void reply() {
    if (session.stream().position() > 0) write();
    show("\n");
    dismiss_ctrl_c();
  }

  void converse() {
    LineReader keyboard(flags.text, true);
    if (keyboard.is_terminal()) {
      print_note(
          "Enter adds a line to the text, and the model goes on. Ctrl-C stops it, and "
          "Ctrl-D ends.");
    }
    if (!flags_.prompt.empty()) reply();
    for (std::optional<std::string> line; !is_full_ && (line = keyboard.next());) {
      read_turn(*line);
      reply();
    }
  }

  const GenerateFlags& flags_;
  bool is_full_ = false;
};

void GenerateFlags::operator()() const {
  require(!is_interactive || prompt != "-",
          "--interactive reads standard input, so the prompt cannot come from there");
  const Outputs outputs = validate();
  Continuation(*this).run();
}

}  // namespace

void add_generate(CLI::App& program) {
  CLI::App& command = *program.add_subcommand("generate", "Continue a prompt, token by token");
  auto& args = add_action<GenerateFlags>(command);
  add_text(command, "PROMPT", "", args.prompt, "The text to continue; - is standard input");
  command.add_flag("-i,--interactive", args.is_interactive,
                   "Take turns: read a line, and continue it");
  args.add_to(command, GenerateOptions::kTextTokens);
}

}  // namespace retain::cli
