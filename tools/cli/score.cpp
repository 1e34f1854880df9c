#include <cmath>
#include <nlohmann/json.hpp>
#include <numbers>
#include <utility>

#include "base/strings/utf8.hpp"
#include "options.hpp"
#include "retain/scorer.hpp"
#include "sight_note.hpp"
#include "text_input.hpp"

namespace retain::cli {
namespace {

/// Prints a JSON object for each line as soon as it ends. Each line is tokenized on its own, so
/// that none waits for the next, but the model remembers them all.
class LineScorer {
 public:
  LineScorer(Context& context, Scorer& scorer) : context_(context), scorer_(scorer) {}

  void push(std::string_view bytes, bool is_last) {
    while (!bytes.empty()) {
      const std::string_view part = bytes.substr(0, std::min(bytes.find('\n'), bytes.size()) + 1);
      bytes.remove_prefix(part.size());
      text_ += part.substr(0, kShownBytes - text_.size());
      scorer_.add(context_, part, false);
      if (part.ends_with('\n')) end_line();
    }
    if (is_last && scorer_.total().bytes > 0) end_line();
  }

 private:
  /// A line may be of any length, and memory must not grow with it.
  static constexpr std::size_t kShownBytes = 4096;

  void end_line() {
    scorer_.add(context_, "");
    const Score& line = scorer_.total();
    if (std::cmp_greater(line.bytes, kShownBytes)) {
      text_.resize(kShownBytes - detail::unfinished_suffix(text_));
    }
    for (const char line_break : {'\n', '\r'}) {
      if (text_.ends_with(line_break)) text_.pop_back();
    }
    const double bits = line.nats / std::numbers::ln2;
    const nlohmann::ordered_json result = {
        {"line", ++number_},
        {"tokens", line.tokens},
        {"bytes", line.bytes},
        {"surprise", bits},
        {"bits_per_byte", bits / static_cast<double>(line.bytes)},
        {"perplexity", line.perplexity()},
        {"text", std::exchange(text_, {})}};
    print(json_line(result.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace)));
    scorer_.clear_total();
  }

  Context& context_;
  Scorer& scorer_;
  std::size_t number_ = 0;
  std::string text_;
};

struct ScoreFlags {
  std::optional<std::string> text_path;
  std::optional<std::string> ids_path;
  std::optional<std::string> logits_path;
  std::optional<Index> length;
  bool as_json = false;
  bool by_line = false;
  TextFlags text;
  ModelFlag model;
  RunFlags run;

  Scorer make_scorer() const {
    return Scorer(
        model.load(run.backend),
        {.length = length, .stream = model.stream_options(run), .feed = piece_for(run.feed)});
  }

  /// JSON shows what is undefined as null.
  void report(const Scorer& scorer, double seconds) const {
    const Score& total = scorer.total();
    const double speed = static_cast<double>(total.tokens) / seconds;
    if (as_json) {
      const nlohmann::ordered_json result = {
          {"tokens", total.tokens},
          {"bytes", ids_path ? nullptr : nlohmann::ordered_json(total.bytes)},
          {"perplexity", total.perplexity()},
          {"bits_per_byte", total.bits_per_byte()},
          {"scored_tokens", total.scored_tokens},
          {"tokens_per_second", speed},
          {"state_bytes", scorer.stream().bytes()}};
      return print(result.dump() + "\n");
    }
    const auto figure = [](double value) {
      return std::isnan(value) ? "none" : format_fixed(value, 4);
    };
    print(format_table({{"tokens", format_count(total.tokens)},
                        {"bytes", ids_path ? "none" : format_count(total.bytes)},
                        {"perplexity", figure(total.perplexity())},
                        {"bits per byte", figure(total.bits_per_byte())},
                        {"speed", format_count(speed) + " tokens/s"},
                        {"state", format_bytes(static_cast<double>(scorer.stream().bytes()))}}));
  }

  void score_text(Context& context) const {
    detail::InputFile input(text_path.value_or("-"));
    TextCleaner cleaner(text, input.name());
    Scorer scorer = make_scorer();
    scorer.add(context, "", false);  // A model without a tokenizer is refused before any wait.
    SightNote sight;
    LineScorer lines(context, scorer);
    const Stopwatch stopwatch;
    {
      // A pipe has no end to show, and its lines' results are often on their way to the terminal.
      const bool shows_progress = !by_line || (input.size() && !output_is_terminal());
      Progress progress = progress_through(input, "scoring", shows_progress);
      read_text(input, cleaner, progress, [&](std::string_view part, bool is_last) {
        by_line ? lines.push(part, is_last) : scorer.add(context, part, is_last);
        sight.follow(scorer.stream());
      });
    }
    if (!by_line) report(scorer, stopwatch.seconds());
  }

  void score_ids(Context& context) const {
    const Outputs outputs({.inputs = {ids_path}, .model = model.path(), .prints = as_json},
                          {{logits_path, FileKind::logits}});
    Scorer scorer = make_scorer();
    const Index vocabulary = scorer.stream().model().info().vocabulary;
    const std::vector<Token> tokens = load_token_ids(*ids_path, vocabulary);
    std::optional<LogitsWriter> writer;
    if (logits_path) writer.emplace(*logits_path, std::ssize(tokens), vocabulary);
    scorer.reserve_tokens(std::ssize(tokens));
    SightNote sight;
    const Stopwatch stopwatch;
    {
      Progress progress("scoring", "tokens", tokens.size());
      std::vector<float> logits;
      feed_in_pieces(tokens, piece_for(run.feed), [&](std::span<const Token> piece) {
        if (writer) logits.resize(piece.size() * vocabulary);
        scorer.add(context, piece, logits);
        if (writer) writer->write(logits);
        progress.advance(piece.size());
        sight.follow(scorer.stream());
      });
    }
    if (writer) writer->commit();
    if (!writer || as_json) report(scorer, stopwatch.seconds());
  }

  void operator()() const {
    require(!ids_path || !text_path, "give either a text or --ids, not both");
    require(!ids_path || !by_line, "--lines needs a text, not --ids");
    require(!ids_path || (!text.encoding && !text.is_raw),
            "--encoding and --raw need a text, not --ids");
    require(ids_path || !logits_path, "--logits needs --ids");
    require(logits_path != "-" || !as_json, "--logits - and --json cannot share standard output");
    Context context = run.make_context();
    ids_path ? score_ids(context) : score_text(context);
  }
};

}  // namespace

void add_score(CLI::App& program) {
  CLI::App& command =
      *program.add_subcommand("score", "Measure how well the model predicts a text of any length");
  auto& args = add_action<ScoreFlags>(command);
  add_text(command, "FILE", "", args.text_path, "The text; - is standard input, the default");
  command.add_flag("--json", args.as_json, "Print the result as JSON");
  command.add_flag("--lines", args.by_line,
                   "Print each line's surprise as JSON, as the line arrives");
  add_number(command, "--length", args.length, "Start afresh after every N tokens (default: never)",
             1);
  add_text(command, "--ids", "FILE", args.ids_path,
           "Feed the tensor input_ids of this file instead of text");
  add_text(command, "--logits", "FILE", args.logits_path,
           "With --ids, write logits [T, vocabulary] here");
  args.text.add_to(command);
  args.model.add_to(command);
  args.model.add_mask_to(command);
  args.model.add_token_limit_to(command);
  args.model.add_dtype_to(command);
  args.run.add_to(command);
}

}  // namespace retain::cli
