#include <algorithm>
#include <nlohmann/json.hpp>
#include <numeric>

#include "backend/cuda/runtime.hpp"
#include "cpu/kernels.hpp"
#include "options.hpp"
#include "terminal.hpp"

namespace retain::cli {
namespace {

const detail::RandomCase kBenchedByDefault = {
    .shape = {.heads = 16, .key_dim = 128, .value_dim = 128}, .streams = 1, .tokens = 4096};
constexpr int kLeastRepetitions = 3;
constexpr double kLeastSeconds = 2;

struct BenchOp {
  bool as_json = false;
  RandomFlags random;
  CaseFlags overrides;
  RunFlags run;

  /// Seconds for one pass over the tokens: the best of several repetitions, after a warm-up.
  double time(detail::Runner& runner, const detail::Case& inputs) const {
    // A repetition covers whole chunks, so that it pays for its share of the folds.
    const Index passes = cpu::kChunk / std::gcd(inputs.tokens(), cpu::kChunk);
    const auto streams = runner.start(inputs);
    const auto repeat = [&] {
      const Stopwatch stopwatch;
      for (Index pass = 0; pass < passes; ++pass) {
        if (run.feed) {
          streams->run(run.chosen_form(), *run.feed);
        } else {
          streams->advance(0, inputs.tokens(), run.chosen_form());  // A GPU need not wait between.
        }
      }
      streams->wait();
      return stopwatch.seconds() / static_cast<double>(passes);
    };
    repeat();
    const Stopwatch total;
    double best = repeat();
    for (int done = 1; done < kLeastRepetitions || total.seconds() < kLeastSeconds; ++done) {
      best = std::min(best, repeat());
    }
    return best;
  }

  ExitStatus operator()() const {
    require(!cuda::detail::is_emulated(), "this program is emulated, and so does not benchmark");
    const auto runner = run.make_runner();
    std::optional<Progress> progress(std::in_place, "measuring");
    const auto inputs = detail::random_case(random.request(kBenchedByDefault), overrides.load());
    const double speed =
        static_cast<double>(inputs.streams() * inputs.tokens()) / time(*runner, inputs);
    progress.reset();

    if (as_json) {
      const nlohmann::ordered_json result = {{"tokens_per_second", speed},
                                             {"subject", inputs.describe()},
                                             {"code_path", runner->name()}};
      print(result.dump() + "\n");
    } else {
      print(concat(inputs.describe(), "; ", runner->describe(), "\n", format_count(speed),
                   " tokens/s\n"));
    }
    return ExitStatus::success;
  }
};

}  // namespace

void add_bench(Command program) {
  Command bench = program.subcommand("bench", "Measure speed");
  Command command = bench.subcommand("op", "The operator, on random input");
  auto& args = command.action<BenchOp>();
  command.flag("--json", args.as_json, "Print the result as JSON");
  args.random.add_to(command, kBenchedByDefault);
  args.overrides.add_operator_flags(command);
  args.run.add_to(command);
  add_bench_model(bench);
}

}  // namespace retain::cli
