#include "runtime/lookahead.hpp"

#include "model/changed.hpp"
#include "retain/state_file.hpp"
#include "runtime/stream_data.hpp"
#include "runtime/streams.hpp"

namespace retain::test {
namespace {

using detail::Lookahead;
using detail::StreamData;

constexpr Index kMostGuesses = 8;

/// Between them they have every kind of memory, and a cache that grows and then comes round.
std::vector<Model> models_to_guess_with() {
  return {Model::load(small_model()), Model::load(checkpoint("qwen3_5_vision")),
          Model::load(checkpoint("mistral_window")),
          with_trained_length(Model::load(checkpoint("falcon_h1_multipliers")), 40)};
}

/// Feeds tokens[place] with guesses, of which the first `right` are. Returns whether it was
/// guessed.
bool step_with_guesses(Context& context, Lookahead& lookahead, Stream& stream,
                       std::span<const Token> tokens, Index place, Index right) {
  if (lookahead.confirm(stream, tokens[place])) return true;
  StreamData::of(stream).make_room(place + 1, true);
  const auto ahead = tokens.subspan(place, 1 + Lookahead::room_in(stream));
  std::vector<Token> guesses(ahead.begin(), ahead.end());
  for (Index i = 1 + right; i < std::ssize(guesses); ++i) guesses[i] = guesses[i] == 1 ? 2 : 1;
  lookahead.feed(context, stream, guesses);
  return false;
}

TEST(Lookahead, ShowsNothingOfRightOrWrongGuesses) {
  Context context;
  for (const Model& model : models_to_guess_with()) {
    const std::vector<Token> tokens = some_tokens(model, 170);
    for (const StreamOptions& options :
         {StreamOptions{}, {.undo = 3}, {.undo = 64}, {.form = Form::recurrent}}) {
      SCOPED_TRACE(testing::Message() << model.info().dialect << ", undo " << options.undo);
      Stream plain(model, options);
      Stream stream(model, options);
      Lookahead::allow(stream, kMostGuesses);
      Lookahead lookahead;
      Index guessed = 0;
      for (Index place = 0; place < 160; ++place) {
        guessed += step_with_guesses(context, lookahead, stream, tokens, place, place % 10) ? 1 : 0;
        if (place % 50 > 40) lookahead.rest(stream);
        ASSERT_TRUE(same_bits(StreamData::of(stream).logits,
                              plain.feed(context, std::span(tokens).subspan(place, 1))));
        ASSERT_EQ(stream.position(), plain.position());
        ASSERT_EQ(stream.undoable(), plain.undoable());
        if (options.undo == 0) {
          ASSERT_EQ(stream.bytes(), plain.bytes());
        }
        if (place % 31 != 5) continue;

        EXPECT_EQ(save_state(stream), save_state(plain));
        Stream fork = stream;
        Stream plain_fork = plain;
        EXPECT_TRUE(go_on_alike(context, fork, plain_fork));
        fork.undo(fork.undoable());
        plain_fork.undo(plain_fork.undoable());
        EXPECT_TRUE(go_on_alike(context, fork, plain_fork));
      }
      EXPECT_GT(guessed, 80);
    }
  }
}

TEST(Lookahead, StaysWithinTheTokenLimit) {
  Context context;
  Stream stream(Model::load(fla_hybrid()), {.token_limit = 20});
  Lookahead::allow(stream, kMostGuesses);
  stream.feed(context, some_tokens(stream.model(), 16));
  EXPECT_EQ(Lookahead::room_in(stream), 3);
}

TEST(Lookahead, LeavesTheParallelFormAlone) {
  Stream stream(Model::load(small_model()), {.form = Form::parallel});
  Lookahead::allow(stream, kMostGuesses);
  EXPECT_EQ(Lookahead::room_in(stream), 0);
}

}  // namespace
}  // namespace retain::test
