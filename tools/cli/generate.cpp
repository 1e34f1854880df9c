#include <csignal>

#include "interrupt.hpp"
#include "options.hpp"
#include "sampling_flags.hpp"
#include "stream/generator.hpp"
#include "text_input.hpp"

namespace retain::cli {
namespace {

struct GenerateFlags {
  std::string prompt;
  Index count = 200;
  SamplingFlags sampling;
  std::vector<std::string> stops;
  std::optional<std::string> load_path;
  std::optional<std::string> save_path;
  bool is_interactive = false;
  bool shows_stats = false;
  ModelFlag model;
  RunFlags run;

  ExitStatus operator()() const;
};

class Generation {
 public:
  explicit Generation(const GenerateFlags& flags)
      : flags_(flags),
        context_(flags.run.make_context()),
        text_(flags.model.path(), context_, flags.run.chosen_form()),
        generator_(make_generator()) {
    if (!flags.stops.empty()) generator_.stop_at(flags.stops);
  }

  void run() {
    catch_interrupts();
    read_prompt();
    flags_.is_interactive ? converse() : write_continuation();
    if (flags_.save_path) {
      save_state(text_.stream, *flags_.save_path, generator_.extras());
    } else {
      show(generator_.finish());
    }
    if (!flags_.is_interactive && output_is_terminal()) show("\n");
    if (flags_.shows_stats || (errors_are_terminal() && written_ > 0)) report();
  }

 private:
  detail::Generator make_generator() {
    const std::uint64_t start = text_.stream.position();
    StreamExtras extras;
    if (flags_.load_path) extras = load_state(text_.stream, *flags_.load_path);
    extras.sampler = flags_.sampling.make_sampler(extras.sampler);
    return {text_.stream, text_.tokenizer, extras, text_.stream.position() > start};
  }

  /// Ctrl-C also ends the other commands of a pipeline, which must not cost the state.
  static void show(std::string_view text) {
    try {
      print(text);
    } catch (const Error&) {
      if (!is_interrupted()) throw;
    }
  }

  void read(std::string_view bytes, bool ends_prompt) {
    if (!bytes.empty()) show(generator_.release());
    feed_in_pieces(generator_.encode(bytes, ends_prompt), piece_for(flags_.run.feed),
                   [&](std::span<const Token> tokens) {
                     if (!is_interrupted()) generator_.take(context_, tokens);
                   });
  }

  void read_prompt() {
    if (flags_.prompt == "-") {
      detail::InputFile input("-");
      Progress progress = progress_through(input, "reading the prompt");
      read_text(input, progress, [&](std::string_view bytes) { read(bytes, bytes.empty()); });
    } else {
      const Progress progress("reading the prompt");
      read(flags_.prompt, true);
    }
    if (is_interrupted()) print_error("interrupted while reading the prompt; the rest is left out");
  }

  void write_continuation() {
    Progress progress("generating", "tokens", flags_.count, !output_is_terminal());
    const Stopwatch stopwatch;
    for (Index written = 0; written != flags_.count && !is_interrupted(); ++written) {
      const detail::Generator::Step step = generator_.next(context_);
      show(step.text);
      progress.advance(1);
      ++written_;
      if (step.has_ended) break;
    }
    seconds_ += stopwatch.seconds();
  }

  void reply() {
    if (text_.stream.position() > 0) write_continuation();
    show(generator_.release() + "\n");
    dismiss_ctrl_c();
  }

  void converse() {
    LineReader keyboard;
    if (keyboard.is_terminal()) {
      print_note(
          "Enter adds a line to the text, and the model goes on. Ctrl-C stops it, and "
          "Ctrl-D ends.");
    }
    if (!flags_.prompt.empty()) reply();
    while (const std::optional<std::string> line = keyboard.next()) {
      const bool starts_with_word = !line->empty() && line->find_first_of(" \t\n") != 0;
      if (starts_with_word && generator_.is_in_word()) read(" ", false);
      read(*line, true);
      reply();
    }
  }

  void report() const {
    const auto written = static_cast<double>(written_);
    const bool is_mid_line = !output_is_terminal() && !flags_.is_interactive;
    print_note(concat(is_mid_line ? "\n" : "", "[", format_count(written), " tokens at ",
                      format_count(written_ > 0 ? written / seconds_ : 0), " tokens/s; ",
                      describe(context_), "; state fixed at ",
                      format_bytes(static_cast<double>(text_.stream.state_bytes())), "; seed ",
                      generator_.sampler().options().seed, "]"));
  }

  const GenerateFlags& flags_;
  Context context_;
  TextStream text_;
  detail::Generator generator_;
  Index written_ = 0;
  double seconds_ = 0;
};

ExitStatus GenerateFlags::operator()() const {
  require(!is_interactive || prompt != "-",
          "--interactive reads standard input, so the prompt cannot come from there");
  require(load_path != "-" && save_path != "-", "--load-state and --save-state need a file, not -");
  if (save_path) {
    require_distinct_files(model.path(), *save_path);
    detail::require_writable(*save_path);
    std::signal(SIGPIPE, SIG_IGN);
  }
  Generation(*this).run();
  return ExitStatus::success;
}

}  // namespace

void add_generate(Command program) {
  Command command = program.subcommand("generate", "Continue a prompt, token by token");
  auto& args = command.action<GenerateFlags>();
  command.text("PROMPT", "", args.prompt, "The text to continue; - is standard input");
  command.number("-n,--tokens", args.count, "Most tokens to write; -1 is no limit", -1);
  args.sampling.add_to(command);
  command.repeated_text("--stop", "TEXT", args.stops,
                        "Stops at this text, and leaves it out; may be given again");
  command.flag("-i,--interactive", args.is_interactive, "Take turns: read a line, and continue it");
  command.text(
      "--load-state", "FILE", args.load_path,
      "Go on from a saved state, whose sampling flags and stop strings become the defaults");
  command.text("--save-state", "FILE", args.save_path, "Save the state at the end, or on Ctrl-C");
  command.flag("--stats", args.shows_stats,
               "Report speed and state size, even if not on a terminal");
  args.model.add_to(command);
  args.model.add_dtype_to(command);
  args.run.add_to(command);
}

}  // namespace retain::cli
