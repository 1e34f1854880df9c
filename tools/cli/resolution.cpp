#include "check/resolution.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "check/report/pictures.hpp"
#include "options.hpp"
#include "terminal.hpp"

namespace retain::cli {
namespace {

using detail::attention_resolution;
using detail::Encoding;
using detail::Resolution;

constexpr Index kKeyDim = 64;
constexpr Index kLength = 1024;
constexpr Index kHeads = 8;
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

struct MeasureResolution {
  std::optional<std::string> case_path;
  std::optional<Index> key_dim, heads, length, block;
  bool as_json = false;
  PictureFlag plot;
  CaseFlags overrides;

  /// A quarter, as in the paper: blocks of half the training length, on text of twice that length.
  Index block_for(Index distances) const {
    return block.value_or(std::max<Index>(1, distances / 4));
  }

  Resolution from_tables(std::string& subject) const {
    detail::CaseOptions options = overrides.load();
    options.preset = detail::Preset::xpos;
    options.scale = options.scale.value_or(1);
    const Shape shape = {heads.value_or(kHeads), key_dim.value_or(kKeyDim), 1};
    const Index distances = length.value_or(kLength);
    subject = concat("expected scores, ", shape.key_dim, " channels");
    return detail::expected_resolution(detail::make_spec(shape, options), distances,
                                       block_for(distances));
  }

  Resolution from_case(std::string& subject) const {
    require(!key_dim && !heads,
            "a case file has its own shape; --key-dim and --heads do not go with it");
    detail::CaseOptions options = overrides.load();
    options.needs_values = false;
    const detail::Case inputs = detail::load_case(*case_path, options);
    const Index distances = length.value_or(inputs.tokens());
    const bool has_blocks = inputs.attention && inputs.attention->mask == Mask::blockwise;
    subject = concat("mean scores of the case's q and k, ", inputs.spec.shape.key_dim, " channels");
    return detail::measured_resolution(
        inputs, distances, has_blocks && !block ? inputs.attention->block : block_for(distances));
  }

  ExitStatus operator()() {
    std::vector<std::optional<std::string>> inputs = overrides.sources();
    inputs.push_back(case_path);
    plot.open(inputs);
    std::optional<Progress> progress(std::in_place, "measuring");
    std::string subject;
    const Resolution result = case_path ? from_case(subject) : from_tables(subject);
    if (plot.path) plot.write(detail::to_svg(detail::resolution_charts(result), 2));
    progress.reset();

    print(as_json ? format_json(result)
                  : concat(subject, ", ", detail::count_of(result.length, "distance"), ", scale ",
                           result.scale, "\n\n", format_text(result)));
    return ExitStatus::success;
  }
};

}  // namespace

void add_resolution(Command program) {
  Command command = program.subcommand(
      "resolution", "Attention resolution and the score by distance, for RoPE, xPos and ALiBi");
  auto& args = command.action<MeasureResolution>();
  command.text("CASE", "", args.case_path,
               "Measure on this file's q and k (default: on the tables)");
  command.number("--key-dim", args.key_dim, "Channels of q and k in each head (default: 64)", 2);
  command.number("--heads", args.heads, "Heads, which set ALiBi's slopes (default: 8)", 1);
  command.number("--length", args.length, "Distances (default: 1024, or the case's tokens)", 2);
  command.number("--block", args.block, "The size of a block (default: a quarter of the length)",
                 1);
  command.flag("--json", args.as_json, "Print the result and the curves as JSON");
  command.text("--plot", "FILE", args.plot.path, "Write the curves as SVG");
  args.overrides.add_score_flags(command, "1 on the tables, 1/√Dk on a case");
}

}  // namespace retain::cli
