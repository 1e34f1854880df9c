#include "retain/resolution.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/names.hpp"
#include "options.hpp"
#include "terminal.hpp"
#include "text_input.hpp"

namespace retain::cli {
namespace {

constexpr Index kKeyDim = 64;
constexpr Index kLength = 1024;
constexpr Index kHeads = 8;
constexpr Index kSequences = 32;
/// A sequence goes through the model at once, and the work grows with the square of its length.
constexpr Index kMostModelLength = 16384;
constexpr double kNegligible = 1e-6;

std::string format_json(const Resolution& result) {
  nlohmann::ordered_json all = {{"length", result.length},
                                {"block", result.block},
                                {"scale", result.scale},
                                {"fast_pairs", result.fast_pairs},
                                {"query_stride", result.query_stride}};
  for (const Encoding& encoding : result.encodings) {
    all["resolution"][encoding.name] = attention_resolution(encoding.scores);
  }
  for (const Encoding& encoding : result.encodings) {
    all["blockwise_resolution"][encoding.name] = attention_resolution(encoding.blockwise_scores);
  }
  for (const Encoding& encoding : result.encodings) {
    all["curves"][encoding.name] = {{"score", encoding.scores},
                                    {"blockwise_score", encoding.blockwise_scores},
                                    {"fast", encoding.fast},
                                    {"slow", encoding.slow}};
  }
  return all.dump() + "\n";
}

std::string format_text(const Resolution& result) {
  std::vector<std::vector<std::string>> rows = {{"encoding", "resolution",
                                                 concat("in blocks of ", result.block),
                                                 "slow pairs", "fast pairs", "slow / fast"}};
  for (const Encoding& encoding : result.encodings) {
    const double slow = Encoding::far_size(encoding.slow);
    const double fast = Encoding::far_size(encoding.fast);
    rows.push_back({encoding.label, format_fixed(attention_resolution(encoding.scores), 4),
                    format_fixed(attention_resolution(encoding.blockwise_scores), 4)});
    if (fast < kNegligible * slow || fast == 0) continue;
    rows.back().insert(rows.back().end(), {format_fixed(slow, 3), format_fixed(fast, 3),
                                           format_fixed(slow / fast, 1)});
  }
  rows[0].resize(rows[1].size());
  if (result.fast_pairs == 0) return format_table(rows);
  return concat(
      format_table(rows), "\nThe ", result.fast_pairs,
      " fast pairs make a whole turn within the length, so far away they add only noise "
      "to the\nslow pairs' signal, and ζ is there to damp them. Both columns are root mean "
      "squares over\ndistances ",
      result.length / 2, " to ", result.length - 1, ".\n",
      result.query_stride > 1 ? concat("Queries were sampled: one in ", result.query_stride, ".\n")
                              : "");
}

double mean_resolution(const std::vector<LayerScores>& layers) {
  double sum = 0;
  for (const LayerScores& layer : layers) sum += attention_resolution(layer.scores);
  return sum / static_cast<double>(layers.size());
}

std::string format_json(const std::vector<LayerScores>& layers, Index sequences) {
  nlohmann::ordered_json all = {{"length", layers.front().scores.size()},
                                {"sequences", sequences},
                                {"resolution", mean_resolution(layers)}};
  for (const auto& [attention, scores] : layers) {
    nlohmann::ordered_json layer = {{"mixer", attention ? "attention" : "retention"}};
    if (attention) {
      layer["mask"] = detail::name_of(attention->mask);
      layer["block"] = attention->block;
      layer["keep"] = attention->keep;
    }
    layer["resolution"] = attention_resolution(scores);
    layer["score"] = scores;
    all["layers"].push_back(layer);
  }
  return all.dump() + "\n";
}

std::string format_text(const std::vector<LayerScores>& layers, Index sequences) {
  std::vector<std::vector<std::string>> rows = {{"layer", "resolution", "mixer"}};
  bool has_retention = false;
  for (const auto& [attention, scores] : layers) {
    has_retention |= !attention;
    rows.push_back(
        {concat(rows.size() - 1), format_fixed(attention_resolution(scores), 4),
         attention ? concat("attention with ", detail::describe_mask(*attention)) : "retention"});
  }
  rows.push_back({"mean", format_fixed(mean_resolution(layers), 4)});
  return concat("mean scores over ", detail::count_of(sequences, "sequence"), " of ",
                detail::count_of(std::ssize(layers.front().scores), "token"), "\n\n",
                format_table(rows),
                has_retention ? "\nNo softmax fixes the scale of retention's scores, so its figure "
                                "does not compare with attention's.\n"
                              : "");
}

struct MeasureResolution {
  std::optional<std::string> case_path;
  std::optional<Index> key_dim, heads, length, sequences;
  TextFlags text_flags;
  ModelFlag model;
  int threads = 0;
  bool as_json = false;
  std::optional<std::string> plot_path;
  CaseFlags overrides;

  Resolution from_tables() const {
    return expected_resolution({heads.value_or(kHeads), key_dim.value_or(kKeyDim), 1},
                               overrides.options(), length.value_or(kLength), model.block);
  }

  Resolution from_case() const {
    require(!key_dim && !heads,
            "a case file has its own shape; --key-dim and --heads do not go with it");
    return measured_resolution(*case_path, overrides.options(), length, model.block);
  }

  /// The start of the text in whole sequences, each of which begins as a text does.
  std::vector<std::vector<Token>> read_sequences(const Model& loaded) const {
    const Tokenizer& tokenizer = loaded.tokenizer();
    const std::vector<Token> start = tokenizer.tokens_before_text(loaded.info().begin_token);
    const Index wanted = length.value_or(kLength);
    require(wanted <= kMostModelLength && wanted > std::ssize(start), "--length must be from ",
            std::max<std::size_t>(2, start.size() + 1), " to ", kMostModelLength,
            " for this model");
    Index piece = wanted - std::ssize(start);
    const Index most = std::min(sequences.value_or(kSequences), Index{1} << 32);
    const std::vector<Token> text =
        read_first_tokens(*case_path, text_flags, tokenizer, most * piece);
    const Index least = length ? piece : 2;
    require(std::ssize(text) >= least, "the text has ", detail::count_of(std::ssize(text), "token"),
            ", but one sequence needs ", least);
    piece = std::min(piece, std::ssize(text));
    std::vector<std::vector<Token>> result(std::ssize(text) / piece, start);
    for (Index i = 0; i < std::ssize(result); ++i) {
      result[i].insert(result[i].end(), text.begin() + i * piece, text.begin() + (i + 1) * piece);
    }
    return result;
  }

  void measure_model() {
    require(case_path.has_value(), "--model needs a text to measure on: a file, or -");
    require(!key_dim && !heads && !overrides.any(),
            "a model has its own shape and tables; only --length, --sequences, --mask, --block "
            "and --keep go with --model");
    std::optional<Progress> progress(std::in_place, "measuring");
    const Model loaded = model.load();
    const std::vector<std::vector<Token>> texts = read_sequences(loaded);
    Context context({.threads = threads});
    const std::vector<LayerScores> layers = model_scores(context, loaded, texts, model.keep);
    if (plot_path) write_text_file(*plot_path, to_svg(layers));
    progress.reset();
    print(as_json ? format_json(layers, std::ssize(texts))
                  : format_text(layers, std::ssize(texts)));
  }

  void operator()() {
    const Outputs outputs({{case_path}, overrides.sources(), model.given},
                          {{plot_path, FileKind::picture}});
    if (model.given) return measure_model();
    require(!model.mask && !sequences, "--mask and --sequences need --model");
    require(!model.keep, "--keep needs --model");
    require(!text_flags.encoding && !text_flags.is_raw, "--encoding and --raw need --model");
    std::optional<Progress> progress(std::in_place, "measuring");
    const Resolution result = case_path ? from_case() : from_tables();
    if (plot_path) write_text_file(*plot_path, to_svg(result));
    progress.reset();

    print(as_json
              ? format_json(result)
              : concat(case_path ? "mean scores of the case's q and k, " : "expected scores, ",
                       result.key_dim, " channels, ", detail::count_of(result.length, "distance"),
                       ", scale ", result.scale, "\n\n", format_text(result)));
  }
};

}  // namespace

void add_resolution(CLI::App& program) {
  CLI::App& command = *program.add_subcommand(
      "resolution", "Attention resolution and the score by distance, of encodings or of a model");
  auto& args = add_action<MeasureResolution>(command);
  add_text(command, "CASE", "", args.case_path,
           "A file with q and k, or with --model a text (default: measure on the tables)");
  add_text(command, "--model", "PATH", args.model.given, "Measure this model, layer by layer");
  add_number(command, "--sequences", args.sequences,
             "With --model: most sequences to take from the text (default: 32)", 1);
  add_choice<Mask>(command, "--mask", args.model.mask, detail::kMasks,
                   "With --model: its attention's mask (default: its own)");
  add_number(command, "--key-dim", args.key_dim, "Channels of q and k in each head (default: 64)",
             2);
  add_number(command, "--heads", args.heads, "Heads, which set ALiBi's slopes (default: 8)", 1);
  add_number(command, "--length", args.length, "Distances (default: 1024, or the case's tokens)",
             2);
  add_number(command, "--block", args.model.block,
             "The size of a block (default: a quarter of the length, or the model's)", 1);
  add_number(command, "--keep", args.model.keep,
             "With --model: first tokens in sight beside a window (default: what inspect shows)",
             0);
  add_number(command, "--threads", args.threads, "Threads; 0 is one for each core", 0);
  command.add_flag("--json", args.as_json, "Print the result and the curves as JSON");
  add_text(command, "--plot", "FILE", args.plot_path, "Write the curves as SVG");
  add_cpu_backend(command, "the scores are computed on the CPU");
  args.text_flags.add_to(command);
  args.overrides.add_score_flags(command, "1 on the tables, 1/√Dk on a case");
}

}  // namespace retain::cli
