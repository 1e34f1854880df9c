// What the kernel answers about a row of logits, against what the CPU does with the same row.
#include <gmock/gmock.h>

#include <random>

#include "backend/cuda/sampling/ask.hpp"
#include "cuda/device.hpp"
#include "generate/choosing.hpp"
#include "generate/uniform.hpp"

namespace retain::test {
namespace {

using detail::Bias;
using detail::Question;

struct Trial {
  SamplerOptions options = {};
  SamplerState state = {};
  std::vector<Bias> biases = {};
  Index row = 0;
  std::optional<Index> likeliest = {};
};

std::vector<gpu::Answer> answers_to(std::span<const Trial> trials, const Floats& logits,
                                    Index width) {
  constexpr Index kFirstRow = 5;
  std::vector<Question> questions;
  for (const auto& [options, state, biases, row, likeliest] : trials) {
    const double share = detail::uniform(options.seed, state.draws);
    questions.push_back(
        {kFirstRow + row, detail::Draw{options, share, state.recent, biases}, 0, likeliest});
  }
  std::vector<gpu::Answer> answers(trials.size());
  cuda::detail::Buffer rows = cuda::detail::Buffer::of(logits);
  cuda::detail::Recording step;
  ask(step, {rows.as<float>(), std::ssize(logits) / width, width}, kFirstRow, {questions, answers});
  step.run();
  return answers;
}

Event event_of(const Trial& trial, const detail::LogitRow& row, SamplerState& state) {
  detail::DrawScratch scratch;
  state = trial.state;
  Event event = {.token = draw_from(row, trial.options, state, trial.biases, scratch)};
  if (trial.likeliest) add_logprobs(event, row, *trial.likeliest);
  return event;
}

void expect_as_on_the_cpu(const std::vector<Trial>& trials, const Floats& logits, Index width) {
  const std::vector<gpu::Answer> answers = answers_to(trials, logits, width);
  const auto expect_near = [](double found, double wanted) {
    EXPECT_TRUE(found == wanted || std::abs(found - wanted) < 2e-6) << found << " " << wanted;
  };
  for (std::size_t i = 0; i < trials.size(); ++i) {
    SCOPED_TRACE(testing::Message() << "trial " << i << " of a vocabulary of " << width);
    SamplerState states[2];
    const Event found = event_of(trials[i], {.answer = &answers[i]}, states[0]);
    const Event wanted =
        event_of(trials[i], {std::span(logits).subspan(trials[i].row * width, width)}, states[1]);
    EXPECT_EQ(found.token, wanted.token);
    EXPECT_EQ(states[0], states[1]);
    expect_near(found.logprob.value_or(1), wanted.logprob.value_or(1));
    ASSERT_EQ(found.likeliest.size(), wanted.likeliest.size());
    for (std::size_t k = 0; k < wanted.likeliest.size(); ++k) {
      EXPECT_EQ(found.likeliest[k].token, wanted.likeliest[k].token);
      expect_near(found.likeliest[k].logprob, wanted.likeliest[k].logprob);
    }
  }
}

class CudaSampling : public DeviceTest {
 protected:
  template <class T>
  T one_of(std::initializer_list<T> values) {
    return values.begin()[random_() % values.size()];
  }

  /// Rows take turns: smooth, with many ties, mostly barred, and widely spread.
  Floats rows_of(Index rows, Index width, float spread) {
    Floats logits;
    std::normal_distribution<float> normal(0, spread);
    for (Index i = 0; i < rows * width; ++i) {
      const float x = normal(random_);
      const bool is_barred = i % width > 0 && random_() % 4 > 0;
      const float kinds[] = {x, std::round(x), is_barred ? -INFINITY : x - 50, 8 * x};
      logits.push_back(kinds[i / width % 4]);
    }
    return logits;
  }

  /// The likeliest token is often among those that it changes.
  Trial trial_for(const Floats& logits, Index row, Index width) {
    const auto first = logits.begin() + row * width;
    const auto best = static_cast<Token>(std::max_element(first, first + width) - first);
    const auto token = [&] { return one_of({best, Token(random_() % width), Token(width - 1)}); };
    Trial trial = {{.repetition_penalty = one_of({1.0, 1.0, 1.25, 0.5}),
                    .temperature = one_of({0.0, 0.3, 0.8, 1.0, 1.0, 2.0}),
                    .top_k = one_of<Index>({0, 0, 0, 1, 5, 40, width - 1, width}),
                    .top_p = one_of({1.0, 1.0, 0.31, 0.93}),
                    .min_p = one_of({0.0, 0.0, 0.05, 1.0}),
                    .seed = random_()},
                   {.draws = random_() % 100}};
    trial.row = row;
    for (int i = one_of({0, 3, 64}); i > 0; --i) trial.state.recent.push_back(token());
    for (int i = one_of({0, 0, 6}); i > 0; --i) {
      trial.biases.push_back({token(), one_of({-100.0F, -2.0F, 4.0F})});
    }
    if (const auto count = one_of<Index>({-1, -1, 0, 3, 20}); count >= 0) trial.likeliest = count;
    return trial;
  }

  void try_at_random(Index rows, Index width, Index trials_per_row, float spread) {
    const Floats logits = rows_of(rows, width, spread);
    std::vector<Trial> trials;
    for (Index i = 0; i < rows * trials_per_row; ++i) {
      trials.push_back(trial_for(logits, i / trials_per_row, width));
    }
    expect_as_on_the_cpu(trials, logits, width);
  }

  std::mt19937_64 random_;
};

TEST_F(CudaSampling, DrawsAndScoresAsTheCpuDoes) {
  for (const Index width : {1, 2, 33, 128, 301}) try_at_random(4, width, 12, 2);
  try_at_random(4, 2500, 2, 3);
}

TEST_F(CudaSampling, TakesALargeVocabulary) {
  constexpr Index kWidth = 262'147;
  const Floats logits = rows_of(1, kWidth, 6);
  expect_as_on_the_cpu({{.options = {.seed = 1}, .likeliest = 20},
                        {{.repetition_penalty = 2, .top_k = 50, .top_p = 0.9},
                         {.recent = {0, 70'000, kWidth - 1}},
                         {{kWidth - 1, 60}}}},
                       logits, kWidth);
}

TEST_F(CudaSampling, TakesManyLargeVocabulariesOnAFullGpu) {
  for (const Index width : {32'000, 151'936, 1'200'000}) try_at_random(4, width, 2, 9);
}

TEST_F(CudaSampling, TakesTheEndsOfEveryRange) {
  const Floats logits = {0.0F,  -0.0F, 0.0F, -0.0F, 3e38F,     -3e38F,
                         1e30F, 3e38F, -5,   -1,    -INFINITY, -2};
  std::vector<Trial> trials;
  for (Index row = 0; row < 3; ++row) {
    for (std::uint64_t seed = 0; seed < 4; ++seed) {
      for (SamplerOptions options : {SamplerOptions{.temperature = 0},
                                     {.temperature = 1e-300},
                                     {.temperature = row == 1 ? 1e5 : 1e300, .top_k = 3},
                                     {.top_p = 0.5},
                                     {.top_p = 1e-300},
                                     {.repetition_penalty = 1e6},
                                     {.repetition_penalty = 1e-6, .top_k = INT64_MAX}}) {
        options.seed = seed;
        trials.push_back({options, {.recent = {-7, 1, 2, 4000}}, {}, row});
      }
    }
  }
  expect_as_on_the_cpu(trials, logits, 4);
}

TEST_F(CudaSampling, RefusesTheRowsThatSamplerRefuses) {
  constexpr Index kWidth = 300;
  Floats logits(4 * kWidth);
  logits[kWidth - 1] = -NAN;
  logits[kWidth + 7] = INFINITY;
  std::fill_n(&logits[2 * kWidth], kWidth, -INFINITY);
  std::vector<Trial> trials;
  for (Index row = 0; row < 4; ++row) {
    trials.push_back({{.repetition_penalty = 2}, {.recent = {7, kWidth - 1}}, {{7, 1}}, row, 1});
  }
  const std::vector<gpu::Answer> answers = answers_to(trials, logits, kWidth);
  SamplerState state;
  for (Index row = 0; row < 3; ++row) {
    EXPECT_THAT([&] { event_of(trials[row], {.answer = &answers[row]}, state); },
                testing::ThrowsMessage<Error>(testing::HasSubstr(row < 2 ? "NaN" : "no token")));
    EXPECT_FALSE(detail::surprise_at({.answer = &answers[row]}, 0));
  }
  EXPECT_NO_THROW(event_of(trials[3], {.answer = &answers[3]}, state));
}

TEST_F(CudaSampling, AnAnswerHasTheSameBitsInAnyBatch) {
  constexpr Index kWidth = 301;
  const Floats logits = rows_of(4, kWidth, 2);
  std::vector<Trial> trials;
  for (Index row = 0; row < 4; ++row)
    trials.emplace_back(trial_for(logits, row, kWidth)).likeliest = 5;
  const std::vector<gpu::Answer> together = answers_to(trials, logits, kWidth);
  SamplerState state;
  for (Index row = 0; row < 4; ++row) {
    const gpu::Answer alone = answers_to({&trials[row], 1}, logits, kWidth).front();
    EXPECT_EQ(event_of(trials[row], {.answer = &alone}, state),
              event_of(trials[row], {.answer = &together[row]}, state));
  }
}

}  // namespace
}  // namespace retain::test
