#include "model/stream_masks.hpp"

#include <algorithm>

#include "base/fail.hpp"

namespace retain::detail {

StreamMasks::StreamMasks(const ModelData& model, std::optional<Index> keep)
    : model_(model),
      own_(model.before_masking ? *model.before_masking : model.architecture),
      keep_(keep) {
  for (Index layer = 0; layer < model.info().layers && !any_new_window_; ++layer) {
    const std::optional<Softmax>& softmax = model.architecture.mixer(layer).softmax;
    any_new_window_ = softmax && has_new_window(*softmax, *own_.mixer(layer).softmax);
  }
}

void StreamMasks::validate() const {
  if (keep_.value_or(0) == 0) return;
  require_count("keep", *keep_);
  bool has_window = false;
  for (Index layer = 0; layer < model_.info().layers; ++layer) {
    const std::optional<Reach> reach = of(layer);
    if (!reach || reach->mask != Mask::window) continue;
    has_window = true;
    require(reach->block > 0, "cannot keep ", *keep_,
            " tokens: that leaves no window within the model's trained length of ",
            reach->block + reach->keep);
  }
  require(has_window, "keep is ", *keep_,
          ", but kept tokens go with a window of softmax attention, and no layer has one");
}

std::optional<Reach> StreamMasks::of(Index layer) const {
  const std::optional<Softmax>& softmax = model_.architecture.mixer(layer).softmax;
  if (!softmax) return std::nullopt;
  return reach(*softmax, *own_.mixer(layer).softmax);
}

std::optional<AttentionOptions> StreamMasks::options(Index layer, Index tokens) const {
  const AttentionOptions* own = model_.layers[layer].first_operator().attention_options();
  if (own == nullptr) return std::nullopt;
  if (own->mask == Mask::causal && tokens <= causal_length().value_or(tokens)) return *own;
  AttentionOptions options = of(layer)->options();
  options.alibi_slopes = own->alibi_slopes;
  return options;
}

std::optional<Index> StreamMasks::causal_length() const {
  return model_.before_masking ? std::nullopt : model_.info().trained_length;
}

std::optional<Sight> StreamMasks::sight() const {
  for (Index layer = 0; layer < model_.info().layers; ++layer) {
    const std::optional<Reach> reach = of(layer);
    if (!reach || reach->mask != Mask::window) continue;
    const Softmax& softmax = *model_.architecture.mixer(layer).softmax;
    if (softmax.mask == Mask::causal || softmax.keep > 0) return Sight{reach->keep, reach->block};
  }
  return std::nullopt;
}

Architecture StreamMasks::as_default() const {
  validate();
  Architecture result = model_.architecture;
  const auto store = [&](MixerOptions& mixer, const MixerOptions& own) {
    if (!mixer.softmax) return;
    Softmax& softmax = *mixer.softmax;
    if (softmax.mask == Mask::window) softmax.keep = reach(softmax, *own.softmax).keep;
    if (softmax.mask != Mask::causal) return;
    result.info.trained_length = causal_length();
    require(!keep_ || !causal_length(),
            "a file holds kept tokens only beside a window; give --mask window and --block N too");
  };
  store(result, own_);
  for (auto& [layer, mixer] : result.other_mixers) store(mixer, own_.mixer(layer));
  return result;
}

Reach StreamMasks::reach(const Softmax& softmax, const Softmax& own) const {
  if (const std::optional<Index> length = causal_length(); length && softmax.mask == Mask::causal) {
    const Index keep = keep_.value_or(std::min(kUsualKeep, *length - 1));
    return {Mask::window, *length - keep, keep};
  }
  const bool takes_keep =
      softmax.mask == Mask::window && (!any_new_window_ || has_new_window(softmax, own));
  return {softmax.mask, softmax.block, takes_keep ? keep_.value_or(softmax.keep) : 0};
}

bool StreamMasks::has_new_window(const Softmax& softmax, const Softmax& own) const {
  if (softmax.mask == Mask::causal) return causal_length().has_value();
  return softmax.mask == Mask::window && (softmax.keep > 0 || softmax != own);
}

}  // namespace retain::detail
