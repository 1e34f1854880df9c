#include <nlohmann/json.hpp>

#include "options.hpp"
#include "retain/cuda.hpp"
#include "terminal.hpp"

namespace retain::cli {
namespace {

const RandomCase kBenchedByDefault = {
    .shape = {.heads = 16, .key_dim = 128, .value_dim = 128}, .streams = 1, .tokens = 4096};

struct BenchOp {
  bool as_json = false;
  RandomFlags random;
  CaseFlags overrides;
  RunFlags run;

  void operator()() const {
    require(!cuda::is_emulated(), "this program is emulated, and so does not benchmark");
    std::optional<Progress> progress(std::in_place, "measuring");
    const Speed speed =
        measure_speed(random.request(kBenchedByDefault), overrides.options(), run.check_options());
    progress.reset();

    if (as_json) {
      const nlohmann::ordered_json result = {{"tokens_per_second", speed.tokens_per_second},
                                             {"subject", speed.subject},
                                             {"code_path", speed.code_path}};
      print(result.dump() + "\n");
    } else {
      print(concat(speed.subject, "; ", speed.place, "\n", format_count(speed.tokens_per_second),
                   " tokens/s\n"));
    }
  }
};

}  // namespace

void add_bench(CLI::App& program) {
  CLI::App& bench = *program.add_subcommand("bench", "Measure speed");
  CLI::App& command = *bench.add_subcommand("op", "The operator, on random input");
  auto& args = add_action<BenchOp>(command);
  command.add_flag("--json", args.as_json, "Print the result as JSON");
  args.random.add_to(command, kBenchedByDefault);
  args.overrides.add_operator_flags(command);
  args.run.add_to(command);
  add_bench_model(bench);
}

}  // namespace retain::cli
