#include "backend/cuda/sampling/ask.hpp"

#include <algorithm>
#include <bit>
#include <cfloat>
#include <cmath>
#include <numbers>

#include "base/fail.hpp"
#include "base/memory.hpp"
#include "cuda/sampling/sampling.hpp"

namespace retain::cuda::detail {
namespace {

using retain::detail::Draw;
using retain::detail::Question;

/// From [0, 1], in units of 2⁻⁶⁴.
std::uint64_t fixed_point(double share) {
  return share < 1 ? static_cast<std::uint64_t>(std::ldexp(share, 64)) : UINT64_MAX;
}

/// Adds one for each token that the draw changes, in rising order.
void list_changes(const Draw& draw, Index vocabulary, std::vector<gpu::LogitChange>& changes) {
  std::vector<gpu::LogitChange> all;
  for (const auto& [token, amount] : draw.biases) all.push_back({token, amount, 0});
  if (draw.options.repetition_penalty != 1) {
    for (const Token token : draw.recent) all.push_back({token, 0, 1});
  }
  std::ranges::stable_sort(all, {}, &gpu::LogitChange::token);
  const std::size_t first = changes.size();
  for (const gpu::LogitChange& change : all) {
    if (change.token < 0 || change.token >= vocabulary) continue;  // A file may hold any as recent.
    if (changes.size() == first || changes.back().token != change.token) {
      changes.push_back({change.token, 0, 0});
    }
    changes.back().bias += change.bias;
    changes.back().is_recent |= change.is_recent;
  }
}

gpu::RowQuestion for_kernel(const Question& question, Index row, Index vocabulary,
                            std::vector<gpu::LogitChange>& changes) {
  retain::detail::require(question.token >= 0 && question.token < vocabulary, "token ",
                          question.token, " is outside the model's vocabulary of ", vocabulary);
  gpu::RowQuestion asked = {};
  asked.row = static_cast<int>(row);
  asked.token = question.token;
  asked.likeliest = static_cast<int>(
      std::min<Index>({question.likeliest.value_or(-1), vocabulary, gpu::kMostLikeliest}));
  if (!question.draw) return asked;

  const SamplerOptions& options = question.draw->options;
  asked.first_change = static_cast<int>(changes.size());
  list_changes(*question.draw, vocabulary, changes);
  asked.changes = static_cast<int>(changes.size()) - asked.first_change;
  asked.penalty = static_cast<float>(options.repetition_penalty);
  asked.order = gpu::DrawOrder::likeliest_only;
  if (options.temperature == 0) return asked;

  asked.share = fixed_point(question.draw->share);
  asked.top_p = fixed_point(options.top_p);
  asked.top_k = options.top_k < vocabulary ? static_cast<int>(options.top_k) : 0;
  asked.scale = static_cast<float>(
      std::clamp<double>(std::numbers::log2e / options.temperature, FLT_MIN, FLT_MAX));
  asked.min_p = static_cast<float>(options.min_p);
  // Sampler sorts its candidates only for these two.
  const bool is_sorted = asked.top_k > 0 || options.top_p < 1;
  asked.order = is_sorted ? gpu::DrawOrder::by_logit : gpu::DrawOrder::by_token;
  return asked;
}

}  // namespace

void ask(Recording& recording, const retain::detail::Activations& logits, Index first_row,
         const retain::detail::Questions& questions) {
  if (questions.asked.empty()) return;
  const Index vocabulary = logits.width;
  std::vector<gpu::RowQuestion> asked;
  std::vector<gpu::LogitChange> changes;
  for (const Question& question : questions.asked) {
    asked.push_back(for_kernel(question, question.row - first_row, vocabulary, changes));
  }
  // The size of a table is part of the graph, so there are only a few.
  constexpr std::size_t kLeastChanges = 64;
  if (!changes.empty()) changes.resize(std::bit_ceil(std::max(changes.size(), kLeastChanges)));

  const auto token_bits = static_cast<int>(std::bit_width(std::uint64_t(vocabulary - 1)));
  const int threads = static_cast<int>(
      std::clamp<Index>((Index{1} << token_bits) / 4, gpu::kWarp, gpu::kMostSamplingThreads));
  const gpu::SamplingCall call = {.logits = logits.data,
                                  .questions = recording.table(asked),
                                  .changes = changes.empty() ? nullptr : recording.table(changes),
                                  .answers = recording.result(questions.answers),
                                  .vocabulary = static_cast<int>(vocabulary),
                                  .token_bits = token_bits,
                                  .segment_tokens = static_cast<int>(retain::detail::round_up(
                                      (vocabulary + threads - 1) / threads, gpu::kLogitsPerLoad)),
                                  .unit = std::ldexp(1.0F, 63 - token_bits)};
  recording.launch(gpu::sampling_entry(), std::ssize(asked), threads, call);
}

}  // namespace retain::cuda::detail
