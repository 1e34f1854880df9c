#pragma once

#include "cpu/products/product.hpp"
#include "model/mixers/mixer_operator.hpp"
#include "ops/attention/cache.hpp"

namespace retain::detail {

/// With quantised `key_weights`, its caches keep keys and values in 16 bits.
std::shared_ptr<const MixerOperator> make_attention_mixer(const Spec& spec,
                                                          const AttentionOptions& options,
                                                          const cpu::Weights& key_weights);

// A cache's tensors in a state file, but for its position and θ.
void write_cache(StateWriter& file, const std::string& prefix, const Cache& cache);
/// `taken` is how many tokens the cache has had, if that is known, as it must be with kept tokens.
void read_cache(const StateReader& file, const std::string& prefix, Cache& cache,
                std::optional<std::uint64_t> taken);
// The same for any backend. `content` is called when the file is written.
void write_cache(StateWriter& file, const std::string& prefix, const Spec& spec, const Reach& reach,
                 Index tokens, std::function<CacheContent()> content);
CacheContent read_cache(const StateReader& file, const std::string& prefix, const Spec& spec,
                        const Reach& reach, std::optional<std::uint64_t> taken);

/// The mask, block and kept tokens that the cache under `prefix` was saved with.
AttentionOptions read_mask(const StateReader& file, const std::string& prefix);
/// Throws Error unless those are `own`.
void require_same_mask(const StateReader& file, const std::string& prefix, const Reach& own);

}  // namespace retain::detail
