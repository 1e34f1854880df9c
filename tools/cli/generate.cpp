#include <unistd.h>

#include "interrupt.hpp"
#include "options.hpp"
#include "sampling_flags.hpp"
#include "stream/fingerprint.hpp"
#include "stream/generator.hpp"
#include "stream/state_format.hpp"
#include "text_input.hpp"
#include "text_output.hpp"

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

/// Unless the flags choose a mask, it has the one that the state was saved with.
Model load_model(const GenerateFlags& flags) {
  Model model = flags.model.load();
  if (!flags.load_path || flags.model.mask || flags.model.block) return model;
  std::optional<detail::StateReader> state;
  for (Index layer = 0; layer < model.info().layers; ++layer) {
    const std::optional<AttentionOptions> own = model.attention_options(layer);
    if (!own) continue;
    if (!state) {
      state.emplace(*flags.load_path).require_owner({"model", detail::fingerprint_of(model)});
    }
    const AttentionOptions saved = detail::read_mask(*state, detail::layer_prefix(layer));
    if (saved.mask != own->mask || saved.block != own->block) {
      return model.with_mask(saved.mask, saved.block);
    }
  }
  return model;
}

class Generation {
 public:
  explicit Generation(const GenerateFlags& flags)
      : flags_(flags),
        context_(flags.run.make_context()),
        text_(load_model(flags), flags.model.path(), context_,
              flags.model.stream_options(flags.run)),
        generator_(make_generator()) {
    if (!flags.stops.empty()) generator_.stop_at(flags.stops);
  }

  void run() {
    catch_interrupts();
    show(generator_.remove_note(detail::kUnwritten));
    read_prompt();
    flags_.is_interactive ? converse() : write_continuation();
    flags_.save_path ? save() : show(generator_.finish());
    if (!flags_.is_interactive && output_is_terminal()) show("\n");
    if (flags_.shows_stats || (errors_are_terminal() && written_ > 0)) report();
    require(!is_full_, "stopped at the token limit of ", text_.stream.token_limit().value_or(0),
            ", since causal attention keeps every token; ",
            flags_.save_path ? "the state is saved, and goes on with a higher --token-limit"
                             : "raise --token-limit, or use --mask blockwise with --block N");
  }

 private:
  detail::Generator make_generator() {
    const std::uint64_t start = text_.stream.position();
    StreamExtras extras;
    if (flags_.load_path) extras = load_state(text_.stream, *flags_.load_path);
    extras.sampler = flags_.sampling.make_sampler(extras);
    return {text_.stream, text_.tokenizer, extras, text_.stream.position() > start};
  }

  void save() const {
    StreamExtras extras = generator_.extras();
    if (!output_.unwritten().empty()) extras.notes[detail::kUnwritten] = output_.unwritten();
    save_state(text_.stream, *flags_.save_path, extras);
  }

  void show(std::string_view text) {
    try {
      output_.write(text);
    } catch (const Error& error) {
      detail::fail(error.what(), flags_.save_path ? "; the state of this run is not saved" : "");
    }
  }

  /// An interrupt does not cut `bytes` short, unless nothing could go on from them.
  void read(std::string_view bytes, bool ends_prompt) {
    if (!bytes.empty()) show(generator_.release());
    take(generator_.encode(bytes, ends_prompt));
  }

  /// A turn that does not fit is left out whole, so that the turns before it can still be saved.
  void read_turn(std::string line) {
    const bool starts_with_word = !line.empty() && line.find_first_of(" \t\n") != 0;
    if (starts_with_word && generator_.is_in_word()) line.insert(line.begin(), ' ');
    if (!line.empty()) show(generator_.release());
    const std::vector<Token> tokens = generator_.encode(line, true);
    if (!stops_at_limit(std::ssize(tokens))) take(tokens);
  }

  void take(std::span<const Token> all) {
    feed_in_pieces(all, piece_for(flags_.run.feed), [&](std::span<const Token> tokens) {
      if (may_go_on() || !is_interrupted()) generator_.take(context_, tokens);
    });
  }

  bool may_go_on() const { return flags_.save_path || flags_.is_interactive; }

  /// Whether the stream lacks room for so many more tokens, or has lacked it before.
  bool stops_at_limit(Index tokens) {
    const std::optional<Index> limit = text_.stream.token_limit();
    is_full_ = is_full_ || (limit && tokens > *limit - static_cast<Index>(text_.stream.position()));
    return is_full_;
  }

  /// Like the next, returns how many bytes it has read.
  std::size_t read_input() {
    detail::InputFile input("-");
    Progress progress = progress_through(input, "reading the prompt");
    return read_text(input, progress, [&](std::string_view bytes) { read(bytes, bytes.empty()); });
  }

  std::size_t read_argument() {
    const Progress progress("reading the prompt");
    const std::string_view prompt = flags_.prompt;
    for (std::size_t done = 0;;) {
      const std::string_view bytes = prompt.substr(done, is_interrupted() ? 0 : kReadBytes);
      done += bytes.size();
      const bool is_last = bytes.empty() || done == prompt.size();
      read(bytes, is_last);
      if (is_last) return done;
    }
  }

  void read_prompt() {
    const std::size_t bytes = flags_.prompt == "-" ? read_input() : read_argument();
    if (is_interrupted())
      print_error(concat("interrupted after reading ", bytes, " bytes of the prompt"));
  }

  void write_continuation() {
    Progress progress("generating", "tokens", flags_.count, !output_is_terminal());
    const Stopwatch stopwatch;
    for (Index written = 0; written != flags_.count && !is_interrupted(); ++written) {
      if (stops_at_limit(1)) break;
      const detail::Generator::Step step = generator_.draw(context_);
      show(step.text);
      const bool is_last = step.has_ended || written + 1 == flags_.count;
      if (!is_last || may_go_on() || flags_.shows_stats) generator_.feed_drawn(context_);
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
    for (std::optional<std::string> line; !is_full_ && (line = keyboard.next());) {
      read_turn(*line);
      reply();
    }
  }

  void report() const {
    const auto written = static_cast<double>(written_);
    const bool is_mid_line = !output_is_terminal() && !flags_.is_interactive;
    print_note(concat(is_mid_line ? "\n" : "", "[", format_count(written), " tokens at ",
                      format_count(written_ > 0 ? written / seconds_ : 0), " tokens/s; ",
                      describe(context_),
                      text_.stream.token_limit() ? "; state grown to " : "; state fixed at ",
                      format_bytes(static_cast<double>(text_.stream.bytes())), "; seed ",
                      generator_.sampler().options().seed, "]"));
  }

  const GenerateFlags& flags_;
  Context context_;
  TextStream text_;
  detail::Generator generator_;
  TextOutput output_;
  Index written_ = 0;
  double seconds_ = 0;
  bool is_full_ = false;
};

/// A state takes the place of nothing but another state.
void require_room_for_state(const std::filesystem::path& path) {
  require(!detail::leads_to(STDOUT_FILENO, path) && !detail::leads_to(STDERR_FILENO, path),
          path.native(), " is where this run prints, so the state needs another file");
  std::error_code reported_on_opening;
  if (std::filesystem::is_regular_file(path, reported_on_opening) &&
      !std::filesystem::is_empty(path)) {
    require(detail::starts_as_state_file(detail::MappedFile(path).bytes()), path.native(),
            " is not a state file, and saving would lose it; choose another name, or remove it");
  }
  detail::require_writable(path);
}

ExitStatus GenerateFlags::operator()() const {
  require(!is_interactive || prompt != "-",
          "--interactive reads standard input, so the prompt cannot come from there");
  require(load_path != "-" && save_path != "-", "--load-state and --save-state need a file, not -");
  require(load_path != "" && save_path != "",
          "--load-state and --save-state need a file, but its name is empty");
  if (save_path) require_room_for_state(*save_path);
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
  args.model.add_mask_to(command);
  args.model.add_token_limit_to(command);
  args.model.add_dtype_to(command);
  args.run.add_to(command);
}

}  // namespace retain::cli
