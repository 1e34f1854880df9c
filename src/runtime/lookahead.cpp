#include "runtime/lookahead.hpp"

#include <algorithm>
#include <new>

#include "base/shortages.hpp"
#include "runtime/stream_data.hpp"

namespace retain::detail {
namespace {

/// Being ready for guesses slows plain steps a little, and getting ready again costs about a step.
constexpr Index kPassesBeforeRest = 64;

/// Returns whether there was memory for it, on the host and on the device.
template <class Work>
bool if_memory_allows(const Work& work) {
  try {
    work();
    return true;
  } catch (const std::bad_alloc&) {
    return false;
  } catch (const NoDeviceMemory&) {
    return false;
  }
}

}  // namespace

void Lookahead::allow(Stream& stream, Index most) {
  // The parallel form's bits show how its tokens were cut.
  if (stream.options().form != Form::parallel) StreamData::of(stream).allow_guesses(most);
}

Index Lookahead::room_in(const Stream& stream) {
  const StreamData& data = StreamData::of(stream);
  const auto& [token_limit, most_capacity] = data.growth;
  if (!token_limit && data.capacity == most_capacity) return data.most_ahead;
  // No stream grows for the sake of a guess.
  return std::min(data.most_ahead, data.capacity - static_cast<Index>(data.position()) - 1);
}

bool Lookahead::confirm(Stream& stream, Token token) {
  StreamData& data = StreamData::of(stream);
  // A fork has its original's guesses in its layers, but not their logits.
  if (data.ahead == 0 || tokens_.empty() || *(tokens_.end() - data.ahead) != token) return false;
  --data.ahead;
  data.undoable = std::min(data.undoable + 1, data.options.undo);
  show_row(data);
  return true;
}

void Lookahead::feed(Context& context, Stream& stream, std::span<const Token> tokens,
                     std::span<const Question> questions) {
  if (tokens.size() > 1) {
    if (if_memory_allows([&] { run_ahead(context, stream, tokens, questions); })) return;
    tokens_.clear();  // The token alone needs no more memory.
    tokens = tokens.first(1);
  }
  if (keeps_its_logits(stream.model())) {
    const StreamItem item = {.stream = &stream, .tokens = tokens};
    feed_and_ask(context, {&item, 1}, {}, {questions.first(1), {&answer_, 1}});
  } else {
    stream.feed(context, tokens);
  }
  // On a GPU, freeing each layer's memory and getting it again would stall for many steps.
  const bool may_rest = stream.model().backend() == Backend::cpu;
  if (may_rest && !tokens.empty() && ++passes_since_ == kPassesBeforeRest) rest(stream);
}

LogitRow Lookahead::next_row(const Stream& stream) const {
  if (keeps_its_logits(stream.model())) return {.answer = &answer_};
  return {.logits = StreamData::of(stream).logits};
}

void Lookahead::rest(Stream& stream) {
  StreamData& data = StreamData::of(stream);
  if (data.ahead > 0) return;
  tokens_ = std::vector<Token>();
  rows_ = {};
  passes_since_ = 0;
  if_memory_allows([&] { data.memory.lend_undo(0); });  // Or a convolution keeps its longer tail.
}

void Lookahead::run_ahead(Context& context, Stream& stream, std::span<const Token> tokens,
                          std::span<const Question> questions) {
  StreamData& data = StreamData::of(stream);
  data.drop_guesses();
  tokens_.assign(tokens.begin(), tokens.end());
  rows_.clear();
  for (Index row = 0; row < std::ssize(tokens); ++row) {
    rows_.ask(questions.empty() ? Question{row} : questions[row]);
  }
  if (data.options.undo == 0) data.memory.lend_undo(data.most_ahead);

  const Index undoable = std::min(data.undoable + 1, data.options.undo);
  const StreamItem item = {.stream = &stream, .tokens = tokens};
  rows_.feed(context, {&item, 1}, {.rows = OutputRows::every});
  data.ahead = std::ssize(tokens) - 1;
  data.undoable = undoable;
  passes_since_ = 0;
  show_row(data);
}

void Lookahead::show_row(StreamData& stream) {
  const LogitRow row = rows_[std::ssize(tokens_) - 1 - stream.ahead];
  if (row.answer != nullptr) answer_ = *row.answer;
  std::ranges::copy(row.logits, stream.logits.begin());
}

}  // namespace retain::detail
