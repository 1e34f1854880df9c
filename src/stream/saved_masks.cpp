#include "stream/saved_masks.hpp"

#include <algorithm>
#include <map>

#include "core/fail.hpp"
#include "core/names.hpp"
#include "model/stream_masks.hpp"
#include "ops/cache.hpp"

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
  const StreamMasks masks(description_of(model), keep);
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
  if (&description_of(loaded.model) != &description_of(stream.model)) return;
  loaded.make_room(stream.capacity);
  for (std::size_t i = 0; i < loaded.layers.size(); ++i) {
    Cache* cache = std::get_if<Cache>(&loaded.layers[i].memory);
    if (cache != nullptr) match_size(*cache, std::get<Cache>(stream.layers[i].memory));
  }
}

}  // namespace

void write_mask(StateWriter& file, const std::string& prefix, const Reach& reach) {
  file.add_number(prefix + "cache.mask", static_cast<Index>(reach.mask));
  file.add_number(prefix + "cache.block", reach.block);
  if (reach.keep == 0) return;
  file.require_version(2);
  file.add_number(prefix + "cache.keep", reach.keep);
}

AttentionOptions read_mask(const StateReader& file, const std::string& prefix) {
  const std::string name = prefix + "cache.mask";
  const auto mask = file.number<Index>(name);
  require(mask >= 0 && mask < std::ssize(kMasks), file.file().at(name).label, " is ", mask,
          ", which is no mask that this release knows");
  AttentionOptions options = {static_cast<Mask>(mask), file.number<Index>(prefix + "cache.block")};
  const std::string keep = prefix + "cache.keep";
  if (file.file().find(keep) != nullptr) options.keep = file.number<Index>(keep);
  try {
    validate(options, 1);
  } catch (const Error& error) {
    fail(file.file().at(name).label, ": ", error.what());
  }
  return options;
}

void require_same_mask(const StateReader& file, const std::string& prefix, const Reach& own) {
  const AttentionOptions saved = read_mask(file, prefix);
  require(Reach::of(saved) == own, file.file().path.native(), " was saved with ",
          describe_mask(saved), ", and cannot go on with ", describe_mask(own.options()));
}

StreamData with_saved_masks(const StateReader& file, const StreamData& stream) {
  Model model = stream.given_model;
  const SavedMasks saved = read_masks(file, model);
  StreamOptions options = stream.options;
  options.keep = choose_keep(model, stream.given_keep, saved);
  if (!has_masks(model, options.keep, saved) && !description_of(model).before_masking) {
    model = model.with_mask(saved.begin()->second.mask, saved.begin()->second.block);
    options.keep = choose_keep(model, stream.given_keep, saved);
  }
  const StreamMasks masks(description_of(model), options.keep);
  for (const auto& [layer, reach] : saved) {
    require_same_mask(file, layer_prefix(layer), *masks.of(layer));
  }
  StreamData loaded(model, options);
  loaded.given_model = stream.given_model;
  loaded.given_keep = stream.given_keep;
  take_room_of(stream, loaded);
  return loaded;
}

}  // namespace retain::detail
