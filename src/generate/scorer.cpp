#include "retain/scorer.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>
#include <utility>

#include "base/fail.hpp"
#include "generate/choosing.hpp"
#include "generate/text_reader.hpp"
#include "runtime/stream_data.hpp"

namespace retain {
namespace detail {

struct ScorerData {
  ScorerData(const Model& model, const ScorerOptions& options)
      : stream(for_text(model), options.stream),
        vocabulary(model.info().vocabulary),
        length(options.length.value_or(std::numeric_limits<Index>::max())),
        piece(std::min(options.feed, Stream::kTokensPerPass)) {
    require(length >= 1, "length must be at least 1, not ", length);
    require(piece >= 1, "feed must be at least 1, not ", piece);
  }

  static ScorerData& of(const std::unique_ptr<ScorerData>& data) {
    require(data != nullptr, "the scorer has been moved from");
    return *data;
  }

  void start_afresh(Context& context) {
    stream.reset();
    rows.clear();
    feed(context, opening);
    keep_next();
    taken = 0;
  }

  /// `logits` may be empty.
  void add(Context& context, std::span<const Token> tokens, std::span<float> logits) {
    for (Index done = 0; done < std::ssize(tokens);) {
      if (taken == length) start_afresh(context);
      const Index count = std::min({std::ssize(tokens) - done, length - taken, piece});
      add_piece(context, tokens.subspan(done, count),
                logits.empty() ? logits : logits.subspan(done * vocabulary, count * vocabulary));
      done += count;
    }
  }

  void add_piece(Context& context, std::span<const Token> tokens, std::span<float> logits) {
    const LogitRow first = next_row(context, tokens.front());
    rows.clear();
    for (Index t = 1; t < std::ssize(tokens); ++t) {
      rows.ask({.row = t - 1, .token = tokens[t], .likeliest = 0});
    }
    feed(context, tokens, {.rows = OutputRows::every, .logits = logits});
    taken += std::ssize(tokens);
    total.tokens += std::ssize(tokens);
    if (!first.empty()) score(first, tokens.front());
    for (Index t = 1; t < std::ssize(tokens); ++t) score(rows[t - 1], tokens[t]);
    keep_next();
  }

  void feed(Context& context, std::span<const Token> tokens, const StreamOutputs& outputs = {}) {
    const StreamItem item = {.stream = &stream, .tokens = tokens};
    rows.feed(context, {&item, 1}, outputs);
  }

  void keep_next() { next.assign(rows.last_logits().begin(), rows.last_logits().end()); }

  /// Empty at the start. A backend that keeps its logits runs the head once more.
  LogitRow next_row(Context& context, Token token) {
    if (stream.position() == 0) return {};
    if (!keeps_its_logits(stream.model())) return {.logits = next};
    rows.clear();
    rows.ask({.token = token, .likeliest = 0});
    feed(context, {});
    next_answer = *rows[0].answer;
    return {.answer = &next_answer};
  }

  void score(const LogitRow& row, Token token) {
    const std::optional<double> nats = surprise_at(row, token);
    require(nats.has_value(), "the model's logits hold NaN or infinity within its first ",
            stream.position(), " tokens");
    total.nats += *nats;
    ++total.scored_tokens;
  }

  Stream stream;
  Index vocabulary;
  Index length;
  Index piece;
  Score total;
  std::vector<Token> opening;  ///< What each fresh start takes.
  Index taken = 0;             ///< Since then.
  std::vector<float> next;     ///< The logits for the next token,
  Answer next_answer = {};     ///< or what a GPU said of them.
  LogitRows rows;
  std::optional<TextReader> reader;  ///< During a text.
  std::vector<Token> waiting;        ///< Its tokens that do not yet fill a piece.
};

}  // namespace detail

using detail::require;
using detail::ScorerData;

double Score::perplexity() const {
  return scored_tokens > 0 ? std::exp(nats / static_cast<double>(scored_tokens)) : NAN;
}

double Score::bits_per_byte() const {
  const bool is_defined = scored_tokens > 0 && bytes > 0;
  return is_defined ? nats / std::numbers::ln2 / static_cast<double>(bytes) : NAN;
}

Scorer::Scorer(const Model& model, const ScorerOptions& options)
    : data_(std::make_unique<ScorerData>(model, options)) {}
Scorer::Scorer(Scorer&&) noexcept = default;
Scorer& Scorer::operator=(Scorer&&) noexcept = default;
Scorer::~Scorer() = default;

void Scorer::add(Context& context, std::string_view text, bool is_last) {
  constexpr std::size_t kBytesAtOnce = 8192;
  ScorerData& data = ScorerData::of(data_);
  // Both are taken out, so that after an error the rest of this text is not scored with the next.
  std::optional<detail::TextReader> reader = std::exchange(data.reader, std::nullopt);
  std::vector<Token> tokens = std::exchange(data.waiting, {});
  if (!reader && !reader.emplace(data.stream).opening().empty()) {
    data.opening = reader->opening();
    data.start_afresh(context);
  }
  do {
    const std::string_view bytes = text.substr(0, kBytesAtOnce);
    text.remove_prefix(bytes.size());
    const bool ends = is_last && text.empty();
    reader->push(bytes, ends, tokens);
    // Whole pieces, so that no form's rounding depends on how the text was cut.
    const Index ready = std::ssize(tokens) - (ends ? 0 : std::ssize(tokens) % data.piece);
    data.add(context, std::span(tokens).first(ready), {});
    tokens.erase(tokens.begin(), tokens.begin() + ready);
    data.total.bytes += std::ssize(bytes);
  } while (!text.empty());
  if (is_last) return;
  data.reader = std::move(reader);
  data.waiting = std::move(tokens);
}

void Scorer::add(Context& context, std::span<const Token> tokens, std::span<float> logits) {
  ScorerData& data = ScorerData::of(data_);
  require(!data.reader, "the last part of a text has yet to come");
  require(logits.empty() || std::ssize(logits) == std::ssize(tokens) * data.vocabulary,
          "logits has room for ", logits.size(), " numbers, but must be [", tokens.size(), ", ",
          data.vocabulary, "]");
  data.add(context, tokens, logits);
}

void Scorer::reserve_tokens(Index tokens) {
  ScorerData& data = ScorerData::of(data_);
  require(tokens >= 0, "cannot reserve ", tokens, " tokens");
  const Index longest = data.taken + std::min(tokens, data.length - data.taken);
  data.stream.reserve_tokens(std::ssize(data.opening) + longest);
}

const Score& Scorer::total() const { return ScorerData::of(data_).total; }
void Scorer::clear_total() { ScorerData::of(data_).total = {}; }
const Stream& Scorer::stream() const { return ScorerData::of(data_).stream; }

}  // namespace retain
