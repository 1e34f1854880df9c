#include "stream/session.hpp"

#include <algorithm>
#include <utility>

#include "core/fail.hpp"

namespace retain::detail {
namespace {

/// What a stream remembers for a repetition window that has yet to be chosen.
constexpr SamplerOptions kBeforeSampling = {.repetition_window = 4096};

/// What was held back belonged to the end of a text that now ends elsewhere.
StreamExtras after_leaving_text(StreamExtras extras, std::span<const Token> added, Index removed) {
  SamplerState state = sampler_state(extras);
  state.recent.resize(std::max<Index>(std::ssize(state.recent) - removed, 0));
  Sampler sampler(extras.sampler ? extras.sampler->options() : kBeforeSampling, state);
  sampler.remember(added);

  std::erase_if(extras.notes, [](const auto& note) {
    return note.first.starts_with("text.") && !note.first.starts_with("text.stop.");
  });
  if (extras.sampler) {
    extras.sampler = std::move(sampler);
  } else {  // To save this sampler would pass off its options and its seed as the user's.
    extras.recent = sampler.state().recent;
  }
  return extras;
}

}  // namespace

// Each of these does all that can fail before it changes the stream.

void Session::feed_batch(Context& context, std::span<Session* const> sessions,
                         std::span<const StreamItem> batch, const StreamOutputs& outputs) {
  std::vector<std::pair<Session*, StreamExtras>> changes;
  for (std::size_t i = 0; i < batch.size(); ++i) {
    if (batch[i].tokens.empty() && batch[i].vectors.empty()) continue;
    changes.emplace_back(sessions[i],
                         after_leaving_text(sessions[i]->extras(), batch[i].tokens, 0));
  }
  Stream::feed_batch(context, batch, outputs);
  for (auto& [session, extras] : changes) session->replace_extras(std::move(extras));
}

void Session::undo(Index tokens) {
  StreamExtras changed = after_leaving_text(extras(), {}, std::max<Index>(tokens, 0));
  stream_.undo(tokens);
  if (tokens > 0) replace_extras(std::move(changed));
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

  if (!prompt.empty()) started = after_leaving_text(std::move(started), prompt, 0);
  Generator generator(stream_, tokenizer, started, has_begun || !prompt.empty());
  generator.stop_at(std::move(stops));

  std::vector<Token> tokens;
  if (stream_.position() == 0) tokens.assign(before_text.begin(), before_text.end());
  tokens.insert(tokens.end(), prompt.begin(), prompt.end());
  const StreamItem item = {.stream = &stream_, .tokens = tokens};
  Stream::feed_batch(context, {&item, 1});
  generator_.emplace(std::move(generator));
}

Generator::Step Session::next(Context& context, const Tokenizer& tokenizer) {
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
