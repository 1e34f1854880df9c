// Checks a whole model: each layer's operator on the q, k and v that it really gets, then the
// logits.
#include <algorithm>

#include "backend/cpu/cpu_device.hpp"
#include "base/fail.hpp"
#include "base/names.hpp"
#include "base/strings/counts.hpp"
#include "check/checks.hpp"
#include "check/error_measures.hpp"
#include "model/forward.hpp"
#include "model/stream_masks.hpp"
#include "retain/stream.hpp"

namespace retain {
namespace detail {
namespace {

constexpr double kLogitTolerance = 1e-4;
/// Where a last bit turns into a whole step of 8 bits, two right results differ by about 1e-2.
constexpr double kQuantisedLogitTolerance = 0.1;

/// A layer's checks of the forms get lines of their own. Of the others, the worst layer's stands.
void merge_layer(MixerPlace mixer, const Report& one, std::vector<Check>& by_layer, Report& all) {
  const std::string layer = concat(mixer.layer, mixer.index > 0 ? ".side" : "");
  for (Check check : one.checks) {
    if (check.name.ends_with(".output") || check.name.ends_with(".state")) {
      check.name = concat("layer.", layer, ".", check.name.substr(0, check.name.find('.')));
      check.against += ", output and state";
      keep_worst(by_layer, check);
    } else {
      if (check.status != Verdict::skip) check.against += concat(" (layer ", layer, ")");
      keep_worst(all.checks, check);
    }
  }
  if (one.diagnosis && !one.failed()) {
    doubt(all,
          concat("The checks of layer ", layer, " prove nothing, since its q, k or v is all ",
                 "zeros or far too large. A model with trained or random weights would tell."));
  }
  if (mixer.layer > 0 || mixer.index > 0) return;
  all.spec = one.spec;
  all.measurements = one.measurements;
  all.profiles = one.profiles;
  all.notes = one.notes;
}

/// Tokens, or else frames.
struct ModelInput {
  Index count;
  std::span<const Token> tokens = {};
  std::span<const float> frames = {};

  const char* unit() const { return frames.empty() ? "token" : "frame"; }
  const char* results() const { return frames.empty() ? "logits" : "outputs"; }
};

std::vector<float> logits_of(const Model& model, Context& context, const ModelInput& input,
                             const StreamOptions& options, Index feed) {
  const Index inputs = model.info().input_dim;
  const Index outputs = data_of(model).output_width();
  Stream stream(model, options);
  std::vector<float> logits(input.count * outputs);
  for (Index first = 0; first < input.count; first += feed) {
    const Index count = std::min(feed, input.count - first);
    const std::span<float> rows = std::span(logits).subspan(first * outputs, count * outputs);
    if (input.frames.empty()) {
      stream.feed(context, input.tokens.subspan(first, count), rows);
    } else {
      stream.predict(context, input.frames.subspan(first * inputs, count * inputs), rows);
    }
  }
  return logits;
}

bool is_quantised(const ModelData& model) {
  return model.head.weights.packing != cpu::Packing::dense ||
         model.layers.front().mixers.front().output.weights.packing != cpu::Packing::dense;
}

/// Whether the logits are all alike, or are the same after each of several tokens.
bool is_blind(const std::vector<float>& logits, Index vocabulary) {
  const Index period = std::ssize(logits) > vocabulary ? vocabulary : 1;
  return std::equal(logits.begin() + period, logits.end(), logits.begin());
}

void check_logits(const Model& model, Context& context, const ModelInput& input,
                  const CheckOptions& options, Report& report) {
  const Index whole = input.count;
  const auto logits = [&](Form form, Index feed) {
    return logits_of(model, context, input, {.form = form, .keep = options.keep}, feed);
  };
  const std::vector<float> chunkwise = logits(Form::chunkwise, whole);
  if (is_blind(chunkwise, data_of(model).output_width())) {
    doubt(report, concat("The ", input.results(), " do not depend on the ", input.unit(),
                         "s, so the checks prove nothing. A model with "
                         "trained or random weights would tell, on ",
                         input.frames.empty() ? "a text of " : "", "several different ",
                         input.unit(), "s."));
  }
  if (model.backend() != Backend::cpu) {
    const std::vector<float> on_cpu =
        logits_of(model.with_backend(Backend::cpu), context, input, {.keep = options.keep}, whole);
    report.checks.push_back(
        judged(concat(input.results(), ".cpu"), "the CPU's", peak_error(chunkwise, on_cpu),
               is_quantised(data_of(model)) ? kQuantisedLogitTolerance : kLogitTolerance));
  }
  for (const auto& [label, form] : kForms) {
    // Attention has one form.
    const std::optional<Form> only =
        data_of(model).has_retention() ? options.form : Form::chunkwise;
    if (only.value_or(form) != form) continue;
    if (form == Form::chunkwise) {
      report.checks.push_back(judged(concat(input.results(), ".any_split"),
                                     "themselves in one call, to the bit",
                                     peak_error(logits(form, 1), chunkwise), 0));
      continue;
    }
    const std::string name = concat(input.results(), ".", label);
    const double error =
        peak_error(logits(form, options.feed > 0 ? options.feed : whole), chunkwise);
    if (is_quantised(data_of(model))) {
      report.measurements.push_back(
          {name, error,
           "Their distance from the chunkwise form's. Quantised products round their inputs to 8 "
           "bits, which turns a difference in the last bit into a whole step."});
    } else {
      report.checks.push_back(judged(name, "chunkwise form", error, kLogitTolerance));
    }
  }
}

Report check_model(const Model& given, const ModelInput& input, const CheckOptions& options) {
  // The layers' inputs come from the CPU, wherever their operators are checked.
  const Model model = given.with_backend(Backend::cpu);
  const ModelInfo& info = model.info();
  require(input.count > 0 && input.count <= kMostModelTokens, "a model is checked on 1 to ",
          kMostModelTokens, " ", input.unit(), "s, not ", input.count);
  const Runners runners(options);
  Context context({.threads = options.threads});
  Report ending;
  // First, since a stream refuses tokens that the forward pass would trust.
  check_logits(given.with_backend(options.backend.value_or(given.backend())), context, input,
               options, ending);

  Report report = {.subject =
                       concat("a model of ", count_of(info.layers, "layer"), " × ",
                              count_of(input.count, input.unit()), "; ", runners.main->describe())};
  report.diagnosis = ending.diagnosis;
  std::vector<Check> by_layer;
  const StreamMasks masks(data_of(model), options.keep);
  StreamMemory memory(masks);
  memory.reserve(input.count);
  const Segment segment = {&memory, input.tokens, input.frames};
  CpuDevice device(context);
  ForwardPass(data_of(model), device, input.count, Form::chunkwise)
      .run({&segment, 1}, [&](const Mixer& mixer, const RetentionItem& item) {
        const auto [layer, index] = mixer.place;
        const auto attention = index == 0 ? masks.options(layer, input.count) : std::nullopt;
        Case inputs =
            Case::of(mixer.op->spec(), attention,
                     CheckInput{.q = item.q, .k = item.k, .v = item.v, .gates = item.gates});
        for (Tensor* input : {&inputs.q, &inputs.k, &inputs.v}) {
          input->label = concat("layer ", layer, ": ", input->label);
        }
        merge_layer(mixer.place, check_case(inputs, runners, options), by_layer, report);
      });
  data_of(model).files.require_unchanged();

  by_layer.insert(by_layer.end(), ending.checks.begin(), ending.checks.end());
  report.checks.insert(report.checks.begin(), by_layer.begin(), by_layer.end());
  report.measurements.insert(report.measurements.end(), ending.measurements.begin(),
                             ending.measurements.end());
  report.notes.emplace_back(
      "Where a check names a layer, all were checked and that was the worst.");
  blame_ourselves(report);
  return report;
}

}  // namespace
}  // namespace detail

Report check(const Model& model, std::span<const Token> tokens, const CheckOptions& options) {
  return detail::check_model(detail::for_text(model), {std::ssize(tokens), tokens}, options);
}

Report check_frames(const Model& model, std::span<const float> frames,
                    const CheckOptions& options) {
  const Index width = detail::for_frames(model).info().input_dim;
  detail::require(std::ssize(frames) % width == 0, "frames holds ", frames.size(),
                  " numbers, but must be [count, ", width, "]");
  return detail::check_model(model, {.count = std::ssize(frames) / width, .frames = frames},
                             options);
}

}  // namespace retain
