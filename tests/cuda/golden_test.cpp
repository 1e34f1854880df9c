// Other implementations' results, as `apply` would compute them.
#include "base/names.hpp"
#include "check/case_file.hpp"
#include "check/checks.hpp"
#include "cuda/device.hpp"
#include "support/files.hpp"

namespace retain::test {
namespace {

using CudaGolden = DeviceTest;

constexpr double kGoldenTolerance = 2e-5;

std::vector<double> reference_output(const detail::Case& inputs) {
  std::vector<double> all;
  for (Index stream = 0; stream < inputs.streams(); ++stream) {
    const reference::Inputs one = {
        detail::Case::view(inputs.q, stream), detail::Case::view(inputs.k, stream),
        detail::Case::view(inputs.v, stream), inputs.position,
        inputs.initial_matrix(stream),        inputs.gates(stream)};
    const std::vector<double> output =
        inputs.attention ? reference::attention(inputs.spec, *inputs.attention, one).output
                         : reference::retention(inputs.spec, one).output;
    all.insert(all.end(), output.begin(), output.end());
  }
  return all;
}

void expect_matches(detail::Runner& runner, const fs::path& path, Form form) {
  const detail::Case exact = detail::load_case(path);
  if (exact.attention && form != Form::chunkwise) return;  // It has one form.
  const auto run = runner.start(exact);
  run->run(form);
  EXPECT_LE(peak_error(run->output(), exact.expected->doubles()), kGoldenTolerance);
  if (exact.expected_state) {
    EXPECT_LE(peak_error(run->final_state(), exact.expected_state->doubles()), kGoldenTolerance);
  }
  const detail::Case rounded = detail::load_case(path, {.dtype = DType::bf16});
  const auto narrow = runner.start(rounded);
  narrow->run(form);
  const double when_rounded = rounded.g || rounded.beta ? kSplitTolerance : kHalfTolerance;
  EXPECT_LE(relative_error(narrow->output(), reference_output(rounded)),
            runner.rounds_operands(rounded) ? when_rounded : kTolerance);
}

TEST_F(CudaGolden, EveryCaseMatchesInEveryForm) {
  const auto runner = detail::make_cuda_runner();
  int cases = 0;
  for (const fs::path& path : fs::directory_iterator(golden() / "ops")) {
    for (const auto& [name, form] : detail::kForms) {
      SCOPED_TRACE(path.filename().string() + ", " + std::string(name));
      expect_matches(*runner, path, form);
    }
    ++cases;
  }
  EXPECT_GT(cases, 0);
}

TEST_F(CudaGolden, TheCheckerHoldsGatedKernelsToFloat32) {
  const CheckOptions options = {.backend = Backend::cuda};
  const detail::Case inputs =
      detail::random_case({.shape = {.heads = 2, .key_dim = 8, .value_dim = 8, .qk_heads = 1},
                           .streams = 2,
                           .tokens = 40,
                           .gate = Gate::channel,
                           .delta_rule = true},
                          {.dtype = DType::bf16});
  EXPECT_FALSE(detail::make_cuda_runner()->rounds_operands(inputs));
  const Report report = detail::check_case(inputs, detail::Runners(options), options);
  EXPECT_TRUE(report.passed()) << report.json();
}

TEST_F(CudaGolden, TheCheckerTakesTheDeltaRuleOnTensorCores) {
  const CheckOptions options = {.backend = Backend::cuda};
  const detail::Case inputs = detail::random_case(
      {.shape = {1, 8, 8}, .streams = 1, .tokens = 70, .gate = Gate::head, .delta_rule = true},
      {.dtype = DType::bf16});
  EXPECT_TRUE(detail::make_cuda_runner()->rounds_operands(inputs));
  const Report report = detail::check_case(inputs, detail::Runners(options), options);
  EXPECT_TRUE(report.passed()) << report.json();
}

/// What `retain check CASE --backend cuda` does, but with CUDA set up once for all cases.
class CudaChecker : public DeviceTest,
                    public testing::WithParamInterface<std::tuple<std::string, DType>> {};

std::vector<std::string> golden_cases() {
  std::vector<std::string> names;
  std::error_code missing;  // An empty list fails by itself.
  for (const fs::path& path : fs::directory_iterator(golden() / "ops", missing)) {
    names.push_back(path.stem());
  }
  std::ranges::sort(names);
  return names;
}

INSTANTIATE_TEST_SUITE_P(, CudaChecker,
                         testing::Combine(testing::ValuesIn(golden_cases()),
                                          testing::Values(DType::f32, DType::bf16)),
                         [](const auto& info) {
                           return std::get<0>(info.param) +
                                  (std::get<1>(info.param) == DType::f32 ? "_f32" : "_bf16");
                         });

TEST_P(CudaChecker, Passes) {
  const auto& [name, dtype] = GetParam();
  const CheckOptions options = {.backend = Backend::cuda};
  const Report report = detail::check_case(
      detail::load_case(golden() / "ops" / (name + ".safetensors"), {.dtype = dtype}),
      detail::Runners(options), options);
  EXPECT_TRUE(report.passed()) << report.json();
}

}  // namespace
}  // namespace retain::test
