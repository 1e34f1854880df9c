#include <algorithm>
#include <numeric>

#include "base/stopwatch.hpp"
#include "check/case_file.hpp"
#include "check/runner.hpp"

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

}  // namespace retain
