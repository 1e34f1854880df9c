// One stream of input for the operator, and ways to run it and to judge the result.
#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "check/error_measures.hpp"
#include "reference/retention.hpp"
#include "retain/retention.hpp"

namespace retain::test {

using detail::peak_error;
using detail::relative_error;
using Floats = std::vector<float>;

/// For float32 on zero-mean input.
constexpr double kTolerance = 1e-5;

Floats normal(Index count, std::uint64_t seed);

testing::AssertionResult same_bits(std::span<const float> a, std::span<const float> b);

/// Succeeds if `call` throws an Error whose message holds `part`.
testing::AssertionResult refuses(const std::function<void()>& call, const std::string& part);

struct Outcome {
  Floats output;
  Floats matrix;
};

/// Dense arrays, [heads, tokens, channels], which start as standard normal numbers. But gates are
/// spread from −10⁻³ to −1, and under the delta rule β from 0 to 2, with keys of unit length.
struct Problem {
  Problem(const Spec& spec, Index token_count, std::uint64_t seed = 1);

  const Shape& shape() const { return op.spec().shape; }
  void randomize_initial_matrix();

  State start() const;
  Floats blank_output() const;
  /// Tokens [first, first + count) as a batch item.
  RetentionItem item(State& state, Floats& output, Index first, Index count) const;
  void feed(Context& context, State& state, Floats& output, Form form, Index first,
            Index count) const;

  /// All tokens, in calls whose lengths go round `pieces`, or in one call.
  Outcome run(Context& context, Form form, const std::vector<Index>& pieces = {}) const;
  reference::Result truth() const;

  Retention op;
  Index tokens;
  Floats q, k, v, g, beta;
  std::uint64_t position = 0;
  Floats initial_matrix;
};

testing::AssertionResult is_close(const Outcome& outcome, const reference::Result& truth,
                                  double tolerance = kTolerance);

/// Runs on each code path in the build, and skips those that this processor lacks.
class PathTest : public testing::TestWithParam<std::tuple<std::string, Form>> {
 protected:
  void SetUp() override;

  static Context make_context(int threads = 1) {
    return Context({.threads = threads, .code_path = std::get<0>(GetParam())});
  }
  static Form form() { return std::get<1>(GetParam()); }

  Context context;
};

std::vector<PathTest::ParamType> paths_and(const std::vector<Form>& forms);
std::string name_of(const testing::TestParamInfo<PathTest::ParamType>& info);

}  // namespace retain::test

#define RETAIN_ON_EVERY_PATH(suite) \
  INSTANTIATE_TEST_SUITE_P(, suite, testing::ValuesIn(paths_and({Form::chunkwise})), name_of)
#define RETAIN_IN_EVERY_FORM(suite)                                                              \
  INSTANTIATE_TEST_SUITE_P(                                                                      \
      , suite, testing::ValuesIn(paths_and({Form::parallel, Form::chunkwise, Form::recurrent})), \
      name_of)
