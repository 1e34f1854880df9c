#include "support/problem.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <numeric>
#include <random>

#include "base/names.hpp"
#include "check/case.hpp"

namespace retain::test {

Floats normal(Index count, std::uint64_t seed) {
  std::mt19937_64 engine(seed);
  std::normal_distribution<float> distribution;
  Floats values(count);
  std::ranges::generate(values, [&] { return distribution(engine); });
  return values;
}

testing::AssertionResult same_bits(std::span<const float> a, std::span<const float> b) {
  if (a.size() != b.size()) {
    return testing::AssertionFailure() << a.size() << " values against " << b.size();
  }
  for (std::size_t i = 0; i < a.size(); ++i) {
    if (std::bit_cast<std::uint32_t>(a[i]) != std::bit_cast<std::uint32_t>(b[i])) {
      return testing::AssertionFailure() << "value " << i << " is " << a[i] << " against " << b[i];
    }
  }
  return testing::AssertionSuccess();
}

testing::AssertionResult refuses(const std::function<void()>& call, const std::string& part) {
  try {
    call();
  } catch (const Error& error) {
    if (std::string(error.what()).find(part) != std::string::npos) {
      return testing::AssertionSuccess();
    }
    return testing::AssertionFailure() << "the message is: " << error.what();
  }
  return testing::AssertionFailure() << "nothing was thrown";
}

Problem::Problem(const Spec& spec, Index token_count, std::uint64_t seed)
    : op(spec),
      tokens(token_count),
      q(normal(shape().query_heads() * tokens * shape().key_dim, 3 * seed)),
      k(normal(shape().key_heads() * tokens * shape().key_dim, 3 * seed + 1)),
      v(normal(shape().value_heads() * tokens * shape().value_dim, 3 * seed + 2)),
      g(shape().heads * tokens * spec.gate_dim()),
      beta(spec.delta_rule ? shape().heads * tokens : 0) {
  std::mt19937_64 engine(seed);
  std::uniform_real_distribution<float> uniform;
  std::ranges::generate(g, [&] { return -std::pow(1e-3F, uniform(engine)); });
  std::ranges::generate(beta, [&] { return 2 * uniform(engine); });
  for (auto row = k.begin(); spec.delta_rule && row != k.end(); row += shape().key_dim) {
    const auto end = row + shape().key_dim;
    const float length = std::sqrt(std::inner_product(row, end, row, 0.0F));
    std::transform(row, end, row, [&](float x) { return x / length; });
  }
}

void Problem::randomize_initial_matrix() {
  initial_matrix = normal(shape().heads * shape().key_dim * shape().value_dim, 0);
}

State Problem::start() const {
  State state(op, {.position = position});
  if (!initial_matrix.empty()) state.assign(initial_matrix, position);
  return state;
}

Floats Problem::blank_output() const {
  Floats output(shape().heads * tokens * shape().value_dim,
                std::numeric_limits<float>::quiet_NaN());
  return output;
}

RetentionItem Problem::item(State& state, Floats& output, Index first, Index count) const {
  const auto part = [&](const Floats& array, Index heads, Index channels) {
    return channels > 0 ? View(array.data(), {heads, tokens, channels}).slice(first, count)
                        : View();
  };
  const Index heads = shape().heads;
  return {&state,
          part(q, shape().query_heads(), shape().key_dim),
          part(k, shape().key_heads(), shape().key_dim),
          part(v, shape().value_heads(), shape().value_dim),
          MutableView(output.data(), {heads, tokens, shape().value_dim}).slice(first, count),
          {part(g, heads, op.spec().gate_dim()), part(beta, heads, op.spec().delta_rule ? 1 : 0)}};
}

void Problem::feed(Context& context, State& state, Floats& output, Form form, Index first,
                   Index count) const {
  const RetentionItem call = item(state, output, first, count);
  op.run(context, state, call.q, call.k, call.v, call.gates, call.out, form);
}

Outcome Problem::run(Context& context, Form form, const std::vector<Index>& pieces) const {
  State state = start();
  Floats output = blank_output();
  for (Index first = 0, call = 0; first < tokens; ++call) {
    const Index count =
        pieces.empty() ? tokens : std::min(pieces[call % pieces.size()], tokens - first);
    feed(context, state, output, form, first, count);
    first += count;
  }
  return {output, state.matrix()};
}

reference::Result Problem::truth() const {
  State unused_state(op);
  Floats unused_output;
  const RetentionItem all = item(unused_state, unused_output, 0, tokens);
  return reference::retention(op.spec(),
                              {all.q, all.k, all.v, position, initial_matrix, all.gates});
}

testing::AssertionResult is_close(const Outcome& outcome, const reference::Result& truth,
                                  double tolerance) {
  const double output = relative_error(outcome.output, truth.output);
  const double matrix = relative_error(outcome.matrix, truth.matrix);
  return testing::AssertionResult(output <= tolerance && matrix <= tolerance)
         << "the output is off by " << output << " and the state by " << matrix << ", against "
         << tolerance;
}

void PathTest::SetUp() {
  const std::vector<CodePath> paths = code_paths();
  const std::string& name = std::get<0>(GetParam());
  if (!std::ranges::find(paths, name, &CodePath::name)->supported) {
    GTEST_SKIP() << "this processor lacks " << name;
  }
  context = make_context();
}

std::vector<PathTest::ParamType> paths_and(const std::vector<Form>& forms) {
  std::vector<PathTest::ParamType> parameters;
  for (const CodePath& path : code_paths()) {
    for (const Form form : forms) parameters.emplace_back(path.name, form);
  }
  return parameters;
}

std::string name_of(const testing::TestParamInfo<PathTest::ParamType>& info) {
  const auto& [path, form] = info.param;
  return path + "_" + std::string(detail::name_of(form));
}

}  // namespace retain::test
