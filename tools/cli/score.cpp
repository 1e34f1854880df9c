#include <cmath>
#include <nlohmann/json.hpp>
#include <numbers>

#include "io/tensor_files.hpp"
#include "options.hpp"
#include "stream/scorer.hpp"
#include "text/utf8.hpp"
#include "text_input.hpp"

namespace retain::cli {
namespace {

std::vector<Token> read_ids(const std::string& path, Index vocabulary) {
  const auto file = detail::load_tensors(path);
  // A lone array is named after its file.
  const bool is_lone_array =
      file.tensors.size() == 1 && file.find(std::filesystem::path(path).stem()) != nullptr;
  const detail::Tensor& ids = is_lone_array ? file.tensors.begin()->second : file.at("input_ids");
  require(!ids.dims.empty() && ids.size() == ids.dims.back(), ids.label, " is ",
          detail::to_string(ids.dims), ", but must be one sequence, [T] or [1, T]");
  std::vector<Token> tokens;
  for (const Index id : ids.integers()) {
    require(id >= 0 && id < vocabulary, ids.label, " holds ", id,
            ", which is outside the model's vocabulary of ", vocabulary);
    tokens.push_back(static_cast<Token>(id));
  }
  return tokens;
}

/// Prints a JSON object for each line as soon as it ends. Each line is tokenized on its own, so
/// that none waits for the next, but the model remembers them all.
class LineScorer {
 public:
  LineScorer(detail::Scorer& scorer, const Tokenizer& tokenizer, Index piece)
      : scorer_(scorer), tokenizer_(tokenizer), piece_(piece), encoder_(tokenizer) {}

  /// No bytes mark the end of the text.
  void push(std::string_view bytes) {
    if (bytes.empty() && line_.bytes > 0) end_line();
    while (!bytes.empty()) {
      const std::string_view part = bytes.substr(0, std::min(bytes.find('\n'), bytes.size()) + 1);
      bytes.remove_prefix(part.size());
      line_.bytes += part.size();
      line_.text += part.substr(0, kShownBytes - line_.text.size());
      encoder_.push(part, tokens_);
      part.ends_with('\n') ? end_line() : score_tokens();
    }
  }

 private:
  /// A line may be of any length, and memory must not grow with it.
  static constexpr std::size_t kShownBytes = 4096;

  struct Line {
    std::size_t number = 1;
    std::size_t bytes = 0;
    std::size_t tokens = 0;
    std::string text = {};
  };

  void score_tokens() {
    feed_in_pieces(tokens_, piece_, [&](std::span<const Token> piece) { scorer_.add(piece); });
    line_.tokens += tokens_.size();
    tokens_.clear();
  }

  void end_line() {
    encoder_.finish(tokens_);
    score_tokens();
    if (line_.bytes > kShownBytes)
      line_.text.resize(kShownBytes - detail::unfinished_suffix(line_.text));
    for (const char line_break : {'\n', '\r'}) {
      if (line_.text.ends_with(line_break)) line_.text.pop_back();
    }
    const double bits = scorer_.nats() / std::numbers::ln2;
    const nlohmann::ordered_json result = {
        {"line", line_.number},
        {"tokens", line_.tokens},
        {"bytes", line_.bytes},
        {"surprise", bits},
        {"bits_per_byte", bits / static_cast<double>(line_.bytes)},
        {"perplexity", scorer_.perplexity()},
        {"text", line_.text}};
    print(result.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace) + "\n");
    line_ = {.number = line_.number + 1};
    scorer_.clear_totals();
    encoder_ = TextEncoder(tokenizer_, {.continues = true});
  }

  detail::Scorer& scorer_;
  const Tokenizer& tokenizer_;
  Index piece_;
  TextEncoder encoder_;
  std::vector<Token> tokens_;
  Line line_ = {1, 0, 0, {}};
};

struct Score {
  std::optional<std::string> text_path;
  std::optional<std::string> ids_path;
  std::optional<std::string> logits_path;
  std::optional<Index> length;
  bool as_json = false;
  bool by_line = false;
  ModelFlag model;
  RunFlags run;

  /// With no bytes, as for ids, there are no bits per byte. JSON shows what is undefined as null.
  void report(const detail::Scorer& scorer, std::size_t tokens, std::optional<std::size_t> bytes,
              double seconds, const Stream& stream) const {
    const bool is_defined = scorer.scored_tokens() > 0;
    const double perplexity = scorer.perplexity();
    const double bits_per_byte =
        is_defined && bytes ? scorer.nats() / std::numbers::ln2 / static_cast<double>(*bytes) : NAN;
    const double speed = static_cast<double>(tokens) / seconds;
    if (as_json) {
      const nlohmann::ordered_json result = {
          {"tokens", tokens},
          {"bytes", bytes ? nlohmann::ordered_json(*bytes) : nullptr},
          {"perplexity", perplexity},
          {"bits_per_byte", bits_per_byte},
          {"scored_tokens", scorer.scored_tokens()},
          {"tokens_per_second", speed},
          {"state_bytes", stream.bytes()}};
      return print(result.dump() + "\n");
    }
    const auto figure = [](double value) {
      return std::isnan(value) ? "none" : format_fixed(value, 4);
    };
    print(format_table({{"tokens", format_count(tokens)},
                        {"bytes", bytes ? format_count(*bytes) : "none"},
                        {"perplexity", figure(perplexity)},
                        {"bits per byte", figure(bits_per_byte)},
                        {"speed", format_count(speed) + " tokens/s"},
                        {"state", format_bytes(static_cast<double>(stream.bytes()))}}));
  }

  void score_text(Context& context) const {
    detail::InputFile input(text_path.value_or("-"));
    TextStream text(model.load(), model.path(), context, model.stream_options(run));
    detail::Scorer scorer(context, text.stream, length);
    if (by_line) {
      LineScorer lines(scorer, text.tokenizer, piece_for(run.feed));
      // A pipe has no end to show, and its results are often on their way to the terminal.
      Progress progress = progress_through(input, "scoring", input.size() && !output_is_terminal());
      read_text(input, progress, [&](std::string_view bytes) { lines.push(bytes); });
      return;
    }
    const Stopwatch stopwatch;
    std::size_t tokens = 0;
    std::size_t bytes = 0;
    {
      Progress progress = progress_through(input, "scoring");
      bytes = read_tokens(input, text.tokenizer, piece_for(run.feed), progress,
                          [&](std::span<const Token> piece) {
                            scorer.add(piece);
                            tokens += piece.size();
                          });
    }
    report(scorer, tokens, bytes, stopwatch.seconds(), text.stream);
  }

  void score_ids(Context& context) const {
    const Model loaded = model.load();
    const Index vocabulary = loaded.info().vocabulary;
    const std::vector<Token> tokens = read_ids(*ids_path, vocabulary);
    std::optional<detail::TensorWriter> writer;
    if (logits_path) {
      require_distinct_files(*ids_path, *logits_path);
      writer.emplace(*logits_path, std::vector<detail::TensorWriter::Entry>{
                                       {"logits", {std::ssize(tokens), vocabulary}}});
    }
    Stream stream(loaded, model.stream_options(run));
    if (!length) stream.reserve_tokens(std::ssize(tokens));
    detail::Scorer scorer(context, stream, length);
    const Stopwatch stopwatch;
    {
      Progress progress("scoring", "tokens", tokens.size());
      feed_in_pieces(tokens, piece_for(run.feed), [&](std::span<const Token> piece) {
        const std::span<const float> logits = scorer.add(piece);
        if (writer) writer->write(logits);
        progress.advance(piece.size());
      });
    }
    if (writer) writer->commit();
    if (!writer || as_json) {
      report(scorer, tokens.size(), std::nullopt, stopwatch.seconds(), stream);
    }
  }

  ExitStatus operator()() const {
    require(!ids_path || !text_path, "give either a text or --ids, not both");
    require(!ids_path || !by_line, "--lines needs a text, not --ids");
    require(ids_path || !logits_path, "--logits needs --ids");
    require(logits_path != "-" || !as_json, "--logits - and --json cannot share standard output");
    Context context = run.make_context();
    ids_path ? score_ids(context) : score_text(context);
    return ExitStatus::success;
  }
};

}  // namespace

void add_score(Command program) {
  Command command =
      program.subcommand("score", "Measure how well the model predicts a text of any length");
  auto& args = command.action<Score>();
  command.text("FILE", "", args.text_path, "The text; - is standard input, the default");
  command.flag("--json", args.as_json, "Print the result as JSON");
  command.flag("--lines", args.by_line, "Print each line's surprise as JSON, as the line arrives");
  command.number("--length", args.length, "Start afresh after every N tokens (default: never)", 1);
  command.text("--ids", "FILE", args.ids_path,
               "Feed the tensor input_ids of this file instead of text");
  command.text("--logits", "FILE", args.logits_path,
               "With --ids, write logits [T, vocabulary] here");
  args.model.add_to(command);
  args.model.add_mask_to(command);
  args.model.add_token_limit_to(command);
  args.model.add_dtype_to(command);
  args.run.add_to(command);
}

}  // namespace retain::cli
