// Which tokens the layers of attention see in one stream. That is a model's masks, but for the
// stream's own kept tokens and the window that takes over at the trained length.
#pragma once

#include <optional>

#include "model/model_data.hpp"
#include "ops/attention/prepared_attention.hpp"
#include "retain/stream.hpp"

namespace retain::detail {

class StreamMasks {
 public:
  /// `keep` is as in StreamOptions. `model` must outlive this.
  explicit StreamMasks(const ModelData& model, std::optional<Index> keep = {});

  /// Throws Error if `keep` does not suit the model. Until then the masks may not be valid.
  void validate() const;

  const ModelData& model() const { return model_; }
  /// Nothing without softmax attention.
  std::optional<Reach> of(Index layer) const;
  std::optional<Reach> of(const Mixer& mixer) const {
    return mixer.place.index == 0 ? of(mixer.place.layer) : std::nullopt;
  }
  /// The layer's options as they act on a stream's first `tokens`: the model's own, if a window at
  /// the trained length would hide none of those.
  std::optional<AttentionOptions> options(Index layer, Index tokens) const;
  /// The trained length, if the model's causal layers take a window there.
  std::optional<Index> causal_length() const;
  /// As Stream::sight.
  std::optional<Sight> sight() const;

  /// The architecture of a model whose streams have these masks by default. Throws Error if there
  /// is none.
  Architecture as_default() const;

 private:
  /// `own` is what the checkpoint has in the place of `softmax`.
  Reach reach(const Softmax& softmax, const Softmax& own) const;
  bool has_new_window(const Softmax& softmax, const Softmax& own) const;

  const ModelData& model_;
  const Architecture& own_;
  std::optional<Index> keep_;
  bool any_new_window_ = false;
};

}  // namespace retain::detail
