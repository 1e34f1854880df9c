#include "bindings/common/session.hpp"

#include <algorithm>
#include <utility>

#include "core/fail.hpp"

namespace retain::detail {
namespace {

/// What a stream remembers for a repetition window that has yet to be chosen.
constexpr SamplerOptions kBeforeSampling = {.repetition_window = 4096};

}  // namespace

/// What was held back belonged to the end of a text that now ends elsewhere.
void Session::leave_text(std::span<const Token> added, Index removed) {
  replace_extras(extras());
  SamplerState state = sampler_state(extras_);
  state.recent.resize(std::max<Index>(std::ssize(state.recent) - removed, 0));
  Sampler sampler(extras_.sampler ? extras_.sampler->options() : kBeforeSampling, state);
  sampler.remember(added);

  std::erase_if(extras_.notes, [](const auto& note) {
    return note.first.starts_with("text.") && !note.first.starts_with("text.stop.");
  });
  if (extras_.sampler) {
    extras_.sampler = std::move(sampler);
  } else {  // To save this sampler would pass off its options and its seed as the user's.
    extras_.recent = sampler.state().recent;
  }
}

void Session::note_input(std::span<const Token> tokens) { leave_text(tokens, 0); }

void Session::undo(Index tokens) {
  stream_.undo(tokens);
  if (tokens > 0) leave_text({}, tokens);
}

void Session::reset() {
  stream_.reset();
  replace_extras({});
}

void Session::replace_extras(StreamExtras extras) {
  generator_.reset();
  extras_ = std::move(extras);
}

void Session::start(Context& context, const Tokenizer& tokenizer, const SamplerOptions& options,
                    std::vector<std::string> stops, std::span<const Token> before_text,
                    std::span<const Token> prompt) {
  StreamExtras started = extras();
  started.sampler = Sampler(options, sampler_state(started));
  started.notes.erase(kUnwritten);  // The command would print it after what follows it.
  const bool has_begun = stream_.position() > before_text.size();
  require(stream_.position() + before_text.size() + prompt.size() > 0,
          "the model has no begin token, so it needs a prompt");

  // In one call, so that a refusal leaves the stream as it was.
  std::vector<Token> tokens;
  if (stream_.position() == 0) tokens.assign(before_text.begin(), before_text.end());
  tokens.insert(tokens.end(), prompt.begin(), prompt.end());
  const StreamItem item = {.stream = &stream_, .tokens = tokens};
  Stream::feed_batch(context, {&item, 1});

  replace_extras(std::move(started));
  if (!prompt.empty()) leave_text(prompt, 0);
  generator_.emplace(stream_, tokenizer, extras_, has_begun || !prompt.empty());
  generator_->stop_at(std::move(stops));
}

Generator::Step Session::next(Context& context, const Tokenizer& tokenizer) {
  // A full stream must refuse before the draw, or that token's text would be lost.
  const auto position = static_cast<Index>(stream_.position());
  if (stream_.token_limit() == position) stream_.reserve_tokens(position + 1);
  return generator(tokenizer).next(context);
}

Generator& Session::generator(const Tokenizer& tokenizer) {
  if (!generator_) generator_.emplace(stream_, tokenizer, extras_, true);
  return *generator_;
}

std::string decode(const Tokenizer& tokenizer, std::span<const Token> tokens) {
  TextDecoder decoder(tokenizer);
  std::string text;
  for (const Token token : tokens) text += decoder.push(token);
  return text.append(decoder.finish());
}

}  // namespace retain::detail
