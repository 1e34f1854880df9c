#include <cmath>
#include <numeric>

#include "model/model_data.hpp"
#include "runtime/streams.hpp"

namespace retain::test {
namespace {

class Streams : public PathTest {
 protected:
  Stream after(std::span<const Token> tokens, Index undo = 0) {
    Stream stream(model, {.form = form(), .undo = undo});
    stream.feed(context, tokens);
    return stream;
  }

  const Model model = Model::load(small_model());
  const Index vocabulary = model.info().vocabulary;
  const Index width = model.info().width;
};
RETAIN_IN_EVERY_FORM(Streams);

using StreamBits = PathTest;
INSTANTIATE_TEST_SUITE_P(, StreamBits,
                         testing::ValuesIn(paths_and({Form::chunkwise, Form::recurrent})), name_of);

TEST_P(StreamBits, DoNotDependOnCutsOrThreads) {
  const Model model = Model::load(bundled_model());
  const Index vocabulary = model.info().vocabulary;
  const std::vector<Token> tokens = some_tokens(model, 230);  // More than one piece.
  const Floats whole = logits_of(context, model, tokens, form());

  Context threaded = make_context(3);
  for (const Index piece : {1, 23, 230}) {
    Stream stream(model, {.form = form()});
    for (Index first = 0; first < 230; first += piece) {
      ASSERT_TRUE(
          same_bits(stream.feed(threaded, std::span(tokens).subspan(first, piece)),
                    std::span(whole).subspan((first + piece - 1) * vocabulary, vocabulary)));
    }
    EXPECT_EQ(stream.position(), tokens.size());
    EXPECT_EQ(stream.bytes(), Stream(model).bytes());
  }
}

TEST_P(Streams, ForkAndReset) {
  const std::vector<Token> prompt = some_tokens(model, 21);
  Stream stream = after(prompt);
  Stream fork(Model::load(bundled_model()));
  fork = stream;
  stream.feed(context, prompt);
  EXPECT_TRUE(go_on_alike(context, fork, after(prompt)));
  stream.reset();
  EXPECT_TRUE(stream.feed(context, {}).empty());
  EXPECT_TRUE(go_on_alike(context, stream, after({})));
}

TEST_P(Streams, UndoAnyOfEightTokensAndNoMore) {
  const std::vector<Token> eight = some_tokens(model, 8, 1);
  for (const Index start : {0, 2, 11, 16}) {
    const std::vector<Token> prompt = some_tokens(model, start);
    for (Index undone = 0; undone <= 8; ++undone) {
      Stream stream = after(prompt, 8);
      stream.feed(context, eight);
      stream.undo(undone);
      EXPECT_EQ(stream.undoable(), 8 - undone);
      EXPECT_TRUE(refuses([&] { stream.undo(9 - undone); }, "cannot undo"));
      Stream plain = after(prompt);
      plain.feed(context, std::span(eight).first(8 - undone));
      ASSERT_TRUE(go_on_alike(context, stream, plain)) << start << " " << undone;
    }
  }
}

TEST_P(Streams, UndoAcrossThePiecesOfALongCall) {
  const std::vector<Token> tokens = some_tokens(model, 200);
  Stream stream = after(tokens, 30);
  stream.undo(10);
  stream.undo(20);
  EXPECT_TRUE(go_on_alike(context, stream, after(std::span(tokens).first(170), 30)));
}

TEST_P(Streams, OfABatchGetTheBitsThatEachWouldAlone) {
  std::vector<std::vector<Token>> inputs;
  std::vector<Stream> streams;
  Floats alone;
  Floats last_alone;
  for (const Index count : {0, 7, 25, 253, 0, 150, 1}) {
    inputs.push_back(some_tokens(model, count, count));
    Stream solo = streams.emplace_back(after(some_tokens(model, 5 * std::ssize(inputs))));
    alone.resize(alone.size() + count * vocabulary);
    solo.feed(context, inputs.back(), std::span(alone).last(count * vocabulary));
    std::ranges::copy(solo.feed(context, {}), std::back_inserter(last_alone));
  }
  Context threaded = make_context(3);
  for (const OutputRows rows : {OutputRows::every, OutputRows::last}) {
    std::vector<Stream> forks = streams;
    std::vector<StreamItem> batch(forks.size());
    for (std::size_t i = 0; i < forks.size(); ++i) batch[i] = {&forks[i], inputs[i]};
    const Floats& expected = rows == OutputRows::every ? alone : last_alone;
    Floats logits(expected.size(), NAN);
    Stream::feed_batch(threaded, batch, {.rows = rows, .logits = logits});
    EXPECT_TRUE(same_bits(logits, expected));
    for (std::size_t i = 0; i < forks.size(); ++i) {
      Stream solo = streams[i];
      solo.feed(context, inputs[i]);
      EXPECT_TRUE(go_on_alike(context, forks[i], solo)) << i;
    }
  }
}

TEST_P(Streams, OfABatchMayBeMoreThanFitInOnePass) {
  constexpr Index kStreams = 200;
  const std::vector<Token> tokens = some_tokens(model, kStreams);
  std::vector<Stream> streams(kStreams, after({}));
  std::vector<StreamItem> batch(kStreams);
  for (Index i = 0; i < kStreams; ++i) batch[i] = {&streams[i], {&tokens[i], i == 3 ? 0U : 1U}};
  Floats logits(kStreams * vocabulary, NAN);
  Stream::feed_batch(context, batch, {.logits = logits});
  for (Index i = 0; i < kStreams; ++i) {
    const std::span<const float> row = std::span(logits).subspan(i * vocabulary, vocabulary);
    if (i == 3) {
      EXPECT_THAT(Floats(row.begin(), row.end()), testing::Each(0.0F));
    } else {
      ASSERT_TRUE(same_bits(row, after({}).feed(context, batch[i].tokens))) << i;
    }
  }
}

TEST_P(Streams, TakeVectorsForTokensAndGiveWhatTheHeadReads) {
  constexpr Index kCount = 200;
  const detail::ModelData& weights = detail::data_of(model);
  const std::vector<Token> tokens = some_tokens(model, kCount);
  Floats vectors(kCount * width);
  for (Index t = 0; t < kCount; ++t) {
    detail::copy_row(weights.embedding, tokens[t], &vectors[t * width]);
  }
  Stream stream = after({});
  const StreamItem item = {.stream = &stream, .vectors = vectors};
  Floats hidden(kCount * width);
  Stream::feed_batch(context, {&item, 1}, {.rows = OutputRows::every, .hidden = hidden});
  EXPECT_TRUE(go_on_alike(context, stream, after(tokens)));
  EXPECT_TRUE(same_bits(after({}).feed_vectors(context, vectors), std::span(hidden).last(width)));

  std::vector<double> products(kCount * vocabulary);
  Floats head_row(width);
  for (Index token = 0; token < vocabulary; ++token) {
    detail::copy_row(weights.head.weights, token, head_row.data());
    for (Index t = 0; t < kCount; ++t) {
      products[t * vocabulary + token] =
          std::inner_product(head_row.begin(), head_row.end(), &hidden[t * width], 0.0);
    }
  }
  EXPECT_LE(relative_error(logits_of(context, model, tokens, form()), products), kTolerance);
}

TEST(StreamArguments, AreRefusedByNameAndNoStreamChanges) {
  Context context;
  const Model model = Model::load(small_model());
  const Index width = model.info().width;
  const std::vector<Token> tokens = some_tokens(model, 3);
  Stream first(model);
  first.feed(context, tokens);
  const Stream before = first;
  Stream second(model);
  const auto beside = [&](const StreamItem& item, const StreamOutputs& outputs = {}) {
    return [=, &first, &context, &tokens] {
      Stream::feed_batch(context, std::vector<StreamItem>{{&first, tokens}, item}, outputs);
    };
  };
  Stream foreign(Model::load(bundled_model()));
  Stream recurrent(model, {.form = Form::recurrent});
  Floats ten(10);
  EXPECT_TRUE(refuses(beside({}), "null"));
  EXPECT_TRUE(refuses(beside({&first}), "twice"));
  EXPECT_TRUE(refuses(beside({&foreign}), "one Model"));
  EXPECT_TRUE(refuses(beside({&recurrent}), "one form"));
  EXPECT_TRUE(refuses(beside({&second, std::vector<Token>{8, 1024}}), "token 1024"));
  EXPECT_TRUE(refuses(beside({&second, std::vector<Token>{-1}}), "token -1"));
  EXPECT_TRUE(refuses(beside({&second, tokens, Floats(width)}), "not both"));
  EXPECT_TRUE(refuses(beside({&second, {}, Floats(width + 1)}), "vectors holds"));
  EXPECT_TRUE(refuses(beside({&second, {}, Floats(width, NAN)}), "NaN"));
  EXPECT_TRUE(refuses(beside({&second}, {.logits = ten}), "logits has room for 10"));
  EXPECT_TRUE(refuses(beside({&second}, {.rows = OutputRows::every, .hidden = ten}), "[3, "));
  EXPECT_TRUE(refuses([&] { first.feed(context, tokens, {}); }, "logits is empty"));
  EXPECT_TRUE(refuses([&] { Stream(model, {.undo = -1}); }, "undo"));
  EXPECT_TRUE(go_on_alike(context, first, before));
  EXPECT_EQ(second.position(), 0U);
}

}  // namespace
}  // namespace retain::test
