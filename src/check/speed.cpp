#include <algorithm>
#include <cmath>
#include <numeric>

#include "backend/cuda/runtime.hpp"
#include "base/stopwatch.hpp"
#include "check/case_file.hpp"
#include "check/runner.hpp"
#include "runtime/logit_rows.hpp"

namespace retain {

Speed measure_speed(const RandomCase& request, const CaseOptions& settings,
                    const CheckOptions& options) {
  constexpr int kLeastRepetitions = 3;
  constexpr double kLeastSeconds = 2;
  const auto runner = detail::make_runner(options);
  const detail::Case inputs = detail::random_case(request, settings);
  const Form form = options.form.value_or(Form::chunkwise);
  // A repetition covers whole chunks, so that it pays for its share of the folds.
  const Index passes = Retention::kChunkTokens / std::gcd(inputs.tokens(), Retention::kChunkTokens);
  const auto streams = runner->start(inputs);
  const auto repeat = [&] {
    const detail::Stopwatch stopwatch;
    for (Index pass = 0; pass < passes; ++pass) {
      if (options.feed > 0) {
        streams->run(form, options.feed);
      } else {
        streams->advance(0, inputs.tokens(), form);  // A GPU need not wait between.
      }
    }
    streams->wait();
    return stopwatch.seconds() / detail::real(passes);
  };
  repeat();
  const detail::Stopwatch total;
  double best = repeat();
  for (int done = 1; done < kLeastRepetitions || total.seconds() < kLeastSeconds; ++done) {
    best = std::min(best, repeat());
  }
  return {detail::real(inputs.streams() * inputs.tokens()) / best, inputs.describe(),
          runner->name(), runner->describe()};
}

double measure_copy_bandwidth() {
  constexpr int kCopies = 8;
  constexpr int kRepetitions = 4;
  const std::size_t bytes = cuda::is_emulated() ? 256 : 256 << 20;  // Far more than any cache.
  cuda::Context context;
  const cuda::detail::DeviceMemory memory = cuda::detail::allocate(2 * bytes);
  cuda::detail::clear(nullptr, memory.get(), bytes);
  double least = HUGE_VAL;
  for (int done = 0; done < kRepetitions; ++done) {
    const detail::Stopwatch stopwatch;
    for (int i = 0; i < kCopies; ++i) {
      cuda::detail::copy(nullptr, memory.get() + bytes, memory.get(), bytes);
    }
    context.synchronize();
    least = std::min(least, stopwatch.seconds());
  }
  return cuda::is_emulated() ? NAN : 2 * kCopies * static_cast<double>(bytes) / least;
}

void feed_and_draw(Context& context, std::span<const StreamItem> batch) {
  detail::LogitRows rows;
  for (const StreamItem& item : batch) {
    detail::require(item.stream != nullptr && detail::keeps_its_logits(item.stream->model()),
                    "feed_and_draw needs streams on a GPU");
    rows.ask({rows.questions(), detail::Draw{.options = {}, .share = 0.5}});
  }
  rows.feed(context, batch);
}

}  // namespace retain
