#include "writing.hpp"

#include <algorithm>
#include <utility>

#include "interrupt.hpp"
#include "text_input.hpp"

namespace retain::cli {
namespace {

/// A sampler's complaint starts with the name of an option, which becomes that of its flag.
std::string naming_the_flag(std::string complaint) {
  std::replace(complaint.begin(), std::ranges::find(complaint, ' '), '_', '-');
  return "--" + complaint;
}

}  // namespace

void WritingFlags::add_to(CLI::App& command, Index default_count) {
  add_number(command, "-n,--tokens", count,
             concat("Most tokens to write; -1 is no limit (default: ", default_count, ")"), -1);
  const auto add = [&](const char* name, auto& target, const char* help, const char* fallback) {
    add_number(command, name, target, concat(help, " (default: the model's, or ", fallback, ")"));
  };
  add("--temperature", sampling.temperature, "0 always takes the likeliest token", "0.8");
  add("--top-k", sampling.top_k, "Keeps the likeliest tokens; 0 keeps all", "0");
  add("--top-p", sampling.top_p, "Keeps the likeliest up to this total probability", "1");
  add("--min-p", sampling.min_p, "Keeps those with this share of the top probability", "0");
  add("--repetition-penalty", sampling.repetition_penalty,
      "Above 1, makes recent tokens less likely", "1");
  add_number(command, "--repetition-window", sampling.repetition_window,
             "How many tokens are recent (default: 64, or 4096 if the model has a penalty)");
  add_number(command, "--seed", sampling.seed,
             "Seeds the sampling (default: a new seed each time)");
  const auto take_stops = [this](const CLI::results_t& values) {
    stops = values;
    return true;
  };
  command
      .add_option("--stop", take_stops, "Stops at this text, and leaves it out; may be given again")
      ->type_name("TEXT")
      ->take_all();
  add_number(
      command, "--draft", draft,
      "Most tokens to guess from earlier text, from 0 to 32; only the speed changes (default: 8)");
  add_text(command, "--load-state", "FILE", load_path,
           "Go on from a saved state, whose sampling flags and stop strings become the defaults");
  add_text(command, "--save-state", "FILE", save_path, "Save the state at the end, or on Ctrl-C");
  command.add_flag("--stats", shows_stats,
                   "Report speed and state size, even if not on a terminal");
  text.add_to(command);
  model.add_to(command);
  model.add_mask_to(command);
  model.add_token_limit_to(command);
  model.add_dtype_to(command);
  run.add_to(command);
}

Outputs WritingFlags::validate() const {
  require(load_path != "-" && save_path != "-", "--load-state and --save-state need a file, not -");
  require(load_path != "" && save_path != "",
          "--load-state and --save-state need a file, but its name is empty");
  const TextCleaner known(text, "");
  try {
    const Sampler in_range(sampling.over({}));
  } catch (const Error& error) {
    fail(naming_the_flag(error.what()));
  }
  return Outputs({.model = model.path()}, {{save_path, FileKind::state}});
}

Writing::Writing(const WritingFlags& of_flags, std::optional<std::string> system)
    : flags(of_flags),
      context(flags.run.make_context()),
      session(flags.model.load(flags.run.backend),
              {.system = std::move(system),
               .stream = flags.model.stream_options(flags.run),
               .feed = piece_for(flags.run.feed),
               .draft = flags.draft.value_or(SessionOptions().draft)}),
      options{.max_tokens = flags.count, .sampling = flags.sampling} {
  if (!flags.stops.empty()) options.stop = flags.stops;
  if (flags.load_path) session.load(*flags.load_path);
}

void Writing::finish(const std::function<void(std::string_view)>& sink,
                     const std::function<bool()>& is_enough) {
  // One seed for all turns, so that the one which is reported repeats the run.
  options.sampling.seed = session.generation().sampling.seed;
  while (true) {
    const bool has_more = session.generation().ending == Ending::none;
    if (has_more && (is_interrupted() || is_enough())) session.cancel();
    const Index before = session.generation().tokens_written;
    const Stopwatch stopwatch;
    if (!session.step(context, sink)) return;
    if (session.generation().tokens_written == before) continue;
    ++written;
    seconds += stopwatch.seconds();
  }
}

void Writing::show(std::string_view text) {
  try {
    output.write(text);
  } catch (const Error& error) {
    throw OutputError(
        concat(error.what(), flags.save_path ? "; the state of this run is not saved" : ""));
  }
}

void Writing::take_turns(const std::function<void()>& turns) const {
  const std::uint64_t start = session.stream().position();
  // Now, so that the turns can be saved even if the model's file is overwritten between two.
  if (flags.save_path) session.stream().model().fingerprint();
  try {
    turns();
  } catch (const Error& error) {
    if (!flags.save_path || session.stream().position() == start) throw;
    try {
      save();
    } catch (const Error& failure) {
      fail(failure.what(), "; the state of this run is not saved");
    }
    fail(error.what(), "; the turns so far are saved");
  }
}

void Writing::save() const {
  if (flags.save_path) session.save(*flags.save_path);
}

void Writing::report(bool is_mid_line) const {
  if (!flags.shows_stats && !(errors_are_terminal() && written > 0)) return;
  const auto count = static_cast<double>(written);
  const Stream& stream = session.stream();
  const std::optional<Sight> seen = stream.sight();
  const bool grows =
      stream.token_limit() || (seen && std::cmp_less(stream.position(), seen->keep + seen->window));
  const std::optional<std::uint64_t> seed = options.sampling.seed;
  print_note(concat(is_mid_line ? "\n" : "", "[", format_count(count), " tokens at ",
                    format_count(written > 0 ? count / seconds : 0), " tokens/s; ",
                    describe(context, stream.model()),
                    grows ? "; state grown to " : "; state fixed at ",
                    format_bytes(static_cast<double>(stream.bytes())),
                    seed ? concat("; seed ", *seed) : "", "]"));
}

}  // namespace retain::cli
