#include "calibrate/own_text.hpp"

#include <algorithm>
#include <cmath>
#include <random>

#include "retain/sampler.hpp"

namespace retain::detail {
namespace {

/// What the streams that write together may remember.
constexpr Index kMostWritingBytes = Index{256} << 20;
constexpr Index kMostWriters = 24;
/// Every so many tokens, one is picked blindly, which gets a model out of a rut.
constexpr Index kTokensPerJolt = 48;

class PassageWriter {
 public:
  PassageWriter(const Model& model, Index number)
      : stream_(model, {.token_limit = kPassageTokens}),
        sampler_({.seed = static_cast<std::uint64_t>(number)}),
        blind_(number),
        // Some texts come with the begin token, and others without.
        opening_(number % 2 == 0 ? model.info().begin_token : std::nullopt) {
    stream_.reserve_tokens(kPassageTokens);
  }

  Stream& stream() { return stream_; }

  Token next(std::span<const float> logits) {
    const auto position = static_cast<Index>(stream_.position());
    if (position == 0 && opening_ && *opening_ < std::ssize(logits)) return *opening_;
    if (position % kTokensPerJolt == 0) return static_cast<Token>(blind_() % logits.size());
    return sampler_.sample(logits);
  }

 private:
  Stream stream_;
  Sampler sampler_;
  std::mt19937 blind_;
  std::optional<Token> opening_;
};

}  // namespace

std::vector<Token> write_passages(Context& context, const Model& model, Index passages,
                                  const std::function<void(Index)>& on_written) {
  const Index vocabulary = model.info().vocabulary;
  const auto bytes = static_cast<Index>(PassageWriter(model, 0).stream().bytes());
  const Index together = std::clamp<Index>(kMostWritingBytes / bytes, 1, kMostWriters);
  std::vector<Token> text(passages * kPassageTokens);
  for (Index first = 0; first < passages; first += together) {
    const Index count = std::min(together, passages - first);
    std::vector<PassageWriter> writers;
    for (Index i = 0; i < count; ++i) writers.emplace_back(model, first + i);
    std::vector<StreamItem> batch(count);
    std::vector<float> logits(count * vocabulary);
    for (Index position = 0; position < kPassageTokens; ++position) {
      for (Index i = 0; i < count; ++i) {
        Token& token = text[(first + i) * kPassageTokens + position];
        token = writers[i].next(std::span(logits).subspan(i * vocabulary, vocabulary));
        batch[i] = {&writers[i].stream(), {&token, 1}};
      }
      Stream::feed_batch(context, batch, {.logits = logits});
      if (!std::ranges::all_of(logits, [](float logit) { return std::isfinite(logit); })) return {};
      on_written(count);
    }
  }
  return text;
}

}  // namespace retain::detail
