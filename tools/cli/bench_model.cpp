#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <numeric>
#include <random>

#include "base/files/machine_memory.hpp"
#include "base/memory.hpp"
#include "options.hpp"
#include "random_frames.hpp"
#include "retain/convert.hpp"
#include "retain/cuda.hpp"
#include "retain/inspect.hpp"
#include "retain/stream.hpp"
#include "terminal.hpp"

namespace retain::cli {
namespace {

using Durations = std::vector<double>;

constexpr int kLeastRunsOfAModel = 3;
constexpr double kLeastSecondsOfAModel = 1;
/// The tokens of a call are held, and so is the time of each call.
constexpr Index kMostTokens = Index{1} << 24;

double total(const Durations& seconds) { return std::reduce(seconds.begin(), seconds.end()); }

/// Streams that go through made-up text or frames together.
class Workload {
 public:
  Workload(Context& context, const Model& model, const StreamOptions& options)
      : context_(context), info_(model.info()), is_on_gpu_(model.backend() != Backend::cpu) {
    streams_.emplace_back(model, options).reserve(context);
    logits_.resize(outputs());
    for (Index layer = 0; layer < model.info().layers; ++layer) {
      has_attention_ = has_attention_ || model.attention_options(layer).has_value();
    }
  }

  void require_room_for(Index streams) const {
    const std::size_t bytes =
        (is_on_gpu_ ? 0 : streams_.front().bytes()) + 2 * logits_.size() * sizeof(float);
    // With a depth there are two workloads, and with attention each keeps a copy of its streams.
    detail::require_machine_memory(4 * static_cast<double>(streams) * static_cast<double>(bytes),
                                   concat("--streams ", streams, " would"));
  }

  void fork(Index streams) {
    require_room_for(streams);  // A stream that grows has grown since.
    streams_.reserve(streams);
    while (std::ssize(streams_) < streams) streams_.push_back(streams_.front());
    logits_.resize(streams * outputs());
  }

  /// Gives each stream `count` tokens in calls of up to `feed`.
  void advance(Index count, Index feed) {
    for (Index done = 0; done < count; done += feed) call(std::min(feed, count - done));
  }

  /// Before repetitions of `count` tokens each.
  void mark(Index count) {
    for (Stream& stream : streams_) {
      stream.reserve_tokens(static_cast<Index>(stream.position()) + count);
    }
    // Attention's work depends on the position, so its repetitions all start from the same.
    if (has_attention_) marked_ = streams_;
  }

  void return_to_mark() { std::ranges::copy(marked_, streams_.begin()); }

  /// Gives each stream `count` tokens, and returns the time that it took.
  double call(Index count) {
    const bool takes_frames = info_.input_dim > 0;
    const std::vector<float> frames = random_frames(info_, count, random_);
    std::vector<Token> tokens(takes_frames ? 0 : count);
    for (Token& token : tokens) token = static_cast<Token>(random_() % info_.vocabulary);
    std::vector<StreamItem> batch;
    batch.reserve(streams_.size());
    for (Stream& stream : streams_) batch.push_back({&stream, tokens, frames});
    const Stopwatch stopwatch;
    if (is_on_gpu_ && !takes_frames) {
      feed_and_draw(context_, batch);
    } else {
      Stream::feed_batch(context_, batch, {.logits = logits_});
    }
    return stopwatch.seconds();
  }

 private:
  Index outputs() const { return std::max(info_.vocabulary, info_.output_dim); }

  Context& context_;
  ModelInfo info_;
  bool is_on_gpu_;
  bool has_attention_ = false;
  std::vector<Stream> streams_;
  std::vector<Stream> marked_;
  std::vector<float> logits_;
  std::minstd_rand random_;
};

/// The times of calls that give `count` tokens, in the quickest of several repetitions. The
/// workloads take turns call by call, so that a slow spell of the machine falls on them all.
std::vector<Durations> best_of_several(std::span<Workload> workloads, Index count, Index feed) {
  for (Workload& workload : workloads) workload.mark(count);
  const Stopwatch stopwatch;
  std::vector<Durations> best;
  double least = 0;
  for (int done = 0; done < kLeastRunsOfAModel || stopwatch.seconds() < kLeastSecondsOfAModel;
       ++done) {
    for (Workload& workload : workloads) workload.return_to_mark();
    std::vector<Durations> seconds(workloads.size());
    for (Index given = 0; given < count; given += feed) {
      for (std::size_t i = 0; i < workloads.size(); ++i) {
        seconds[i].push_back(workloads[i].call(std::min(feed, count - given)));
      }
    }
    double sum = 0;
    for (const Durations& calls : seconds) sum += total(calls);
    if (best.empty() || sum < least) {
      least = sum;
      best = std::move(seconds);
    }
    if (cuda::is_emulated()) break;
  }
  return best;
}

/// JSON shows NaN as null.
struct Speeds {
  double prefill = NAN;
  double decode = NAN;
  double decode_without_depth = NAN;
  double median_step = NAN;
  double slowest_step = NAN;
};

struct BenchModel {
  ModelFlag source;
  bool is_random = false;
  std::optional<WeightType> weights;
  Index depth = 0;
  Index prompt = 512;
  int steps = 32;
  Index streams = 1;
  bool as_json = false;
  RunFlags run;

  Model make_model(Context& context) const {
    require(!is_random || !source.given, "give --shape or --model, not both");
    require(!is_random || !source.chooses_mask(), "--mask, --block and --keep need --model");
    if (is_random) return random_retnet(context, weights.value_or(WeightType::q4));
    Model model = source.load();
    return weights ? convert(context, model, *weights) : model;
  }

  Speeds measure(Context& context, const Model& model) const {
    require(std::max<Index>({prompt, depth, steps}) <= kMostTokens,
            "--prompt-tokens, --depth and --steps must each be at most ", kMostTokens);
    const Index feed = run.feed.value_or(prompt);
    detail::require_machine_memory(
        static_cast<double>(std::min(feed, std::max(prompt, depth)) * model.info().input_dim *
                            Index{sizeof(float)}),
        "the frames of one call would");
    std::vector<Workload> workloads;
    workloads.emplace_back(context, model, source.stream_options(run)).require_room_for(streams);
    workloads.front().advance(depth, feed);
    const double prefill_seconds = total(best_of_several(workloads, prompt, feed).front());
    if (depth > 0) {
      workloads.emplace_back(context, model, source.stream_options(run)).advance(prompt, feed);
    }
    for (Workload& workload : workloads) workload.fork(streams);
    // Whole chunks, so that a repetition pays for its share of the folds.
    const Index count = detail::round_up(steps, cuda::is_emulated() ? 1 : Retention::kChunkTokens);
    std::vector<Durations> seconds = best_of_several(workloads, count, 1);
    std::ranges::sort(seconds.front());
    const auto tokens = static_cast<double>(streams * count);
    return {.prefill = static_cast<double>(prompt) / prefill_seconds,
            .decode = tokens / total(seconds.front()),
            .decode_without_depth = tokens / total(seconds.back()),
            .median_step = seconds.front()[count / 2],
            .slowest_step = seconds.front().back()};
  }

  void operator()() const {
    const bool is_on_gpu = run.backend == Backend::cuda;
    require(is_on_gpu || !cuda::is_emulated(),
            "this program is emulated, and so does not benchmark");
    Context context = run.make_context();
    std::optional<Progress> progress(std::in_place, "measuring");
    const double bandwidth = is_on_gpu ? measure_copy_bandwidth() : NAN;
    const Model model = make_model(context).with_backend(run.backend.value_or(Backend::cpu));
    Speeds speeds = measure(context, model);
    if (cuda::is_emulated()) speeds = {};
    const Index bytes =
        bytes_per_step(Stream(model, source.stream_options(run)), streams, depth + prompt);
    progress.reset();

    if (as_json) {
      nlohmann::ordered_json result = {
          {"prefill_tokens_per_second", speeds.prefill},
          {"decode_tokens_per_second", speeds.decode},
          {"decode_tokens_per_second_without_depth", speeds.decode_without_depth},
          {"bytes_per_token", bytes},
          {"median_step_seconds", speeds.median_step},
          {"slowest_step_seconds", speeds.slowest_step},
          {"parameters", model.info().parameters},
          {"code_path", is_on_gpu ? "cuda" : context.code_path()},
          {"threads", context.threads()}};
      if (is_on_gpu) {
        result["copy_bytes_per_second"] = bandwidth;
        result["device"] = model.device_name();
      }
      return print(result.dump() + "\n");
    }
    print(concat(format_count(model.info().parameters), " weights; ", describe(context, model),
                 "\n",
                 cuda::is_emulated() ? "It ran, but an emulated run is not timed.\n"
                                     : format_table(table_of(model, speeds, bytes, bandwidth))));
  }

  Table table_of(const Model& model, const Speeds& speeds, Index bytes, double bandwidth) const {
    const bool takes_frames = model.info().input_dim > 0;
    const auto rate = [&](double speed) {
      return format_fixed(speed, 1) + (takes_frames ? " frames/s" : " tokens/s");
    };
    const auto duration = [&](double seconds) {
      return takes_frames ? format_fixed(1e6 * seconds, 2) + " µs"
                          : format_fixed(1e3 * seconds, 3) + " ms";
    };
    std::string decode = rate(speeds.decode);
    if (depth > 0)
      decode += concat(", against ", rate(speeds.decode_without_depth), " without the depth");
    std::string reads = format_bytes(static_cast<double>(bytes));
    if (!std::isnan(bandwidth)) {
      const double each_second =
          static_cast<double>(bytes) * speeds.decode / static_cast<double>(streams);
      reads += concat(", at ", format_fixed(100 * each_second / bandwidth, 0), "% of a copy's ",
                      format_bytes(bandwidth), "/s");
    }
    return {{"prefill", rate(speeds.prefill)},
            {"decode", decode},
            {"median step", duration(speeds.median_step)},
            {"slowest step", duration(speeds.slowest_step)},
            {"a step reads", reads}};
  }
};

}  // namespace

void add_bench_model(CLI::App& bench) {
  CLI::App& command =
      *bench.add_subcommand("model", "A whole model, reading a prompt and decoding");
  auto& args = add_action<BenchModel>(command);
  command.add_flag("--json", args.as_json, "Print the result as JSON");
  args.source.add_to(command);
  args.source.add_mask_to(command);
  args.source.add_token_limit_to(command);
  args.source.add_dtype_to(command);
  add_choice<bool>(command, "--shape", args.is_random, {{"retnet-1.3b", true}},
                   "Random weights in this shape, in place of --model");
  add_choice<WeightType>(command, "--weights", args.weights, detail::kWeightTypes,
                         "Converts the matrices first (default: q4 for --shape)");
  add_number(command, "--depth", args.depth, "Tokens taken before anything is timed", 0);
  add_number(command, "--prompt-tokens", args.prompt, "Tokens of the prompt", 1);
  add_number(command, "--steps", args.steps, "Steps of decoding, rounded up to whole chunks", 1);
  add_number(command, "--streams", args.streams, "Streams that decode together", 1);
  args.run.add_to(command);
}

}  // namespace retain::cli
