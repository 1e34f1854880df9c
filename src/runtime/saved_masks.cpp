#include "runtime/saved_masks.hpp"

#include <algorithm>
#include <map>

#include "model/mixers/attention_mixer.hpp"
#include "model/stream_masks.hpp"

namespace retain::detail {
namespace {

/// By the layers of attention.
using SavedMasks = std::map<Index, Reach>;

SavedMasks read_masks(const StateReader& file, const Model& model) {
  SavedMasks saved;
  for (Index layer = 0; layer < model.info().layers; ++layer) {
    if (!model.attention_options(layer)) continue;
    saved[layer] = Reach::of(read_mask(file, layer_prefix(layer)));
  }
  return saved;
}

bool has_masks(const Model& model, std::optional<Index> keep, const SavedMasks& saved) {
  const StreamMasks masks(data_of(model), keep);
  return std::ranges::all_of(saved,
                             [&](const auto& one) { return masks.of(one.first) == one.second; });
}

/// What was given, or else the file's number if that fits where the default does not.
std::optional<Index> choose_keep(const Model& model, std::optional<Index> given,
                                 const SavedMasks& saved) {
  if (given || has_masks(model, std::nullopt, saved)) return given;
  Index keep = 0;
  for (const auto& [layer, reach] : saved) keep = std::max(keep, reach.keep);
  return has_masks(model, keep, saved) ? std::optional(keep) : std::nullopt;
}

/// A stream in the caller's memory needs its successor to have the same size.
void take_room_of(const StreamData& stream, StreamData& loaded) {
  if (&data_of(loaded.model) != &data_of(stream.model)) return;
  loaded.make_room(stream.capacity);
  loaded.memory.match_size(stream.memory);
}

}  // namespace

StreamData with_saved_masks(const StateReader& file, const StreamData& stream) {
  Model model = stream.given_model;
  const SavedMasks saved = read_masks(file, model);
  StreamOptions options = stream.options;
  options.keep = choose_keep(model, stream.given_keep, saved);
  if (!has_masks(model, options.keep, saved) && !data_of(model).before_masking) {
    model = model.with_mask(saved.begin()->second.mask, saved.begin()->second.block);
    options.keep = choose_keep(model, stream.given_keep, saved);
  }
  const StreamMasks masks(data_of(model), options.keep);
  for (const auto& [layer, reach] : saved) {
    require_same_mask(file, layer_prefix(layer), *masks.of(layer));
  }
  StreamData loaded(model, options);
  loaded.allow_guesses(stream.most_ahead);
  loaded.given_model = stream.given_model;
  loaded.given_keep = stream.given_keep;
  take_room_of(stream, loaded);
  return loaded;
}

}  // namespace retain::detail
