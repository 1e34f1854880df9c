#include "base/files/hash.hpp"

#include <xxhash.h>

namespace retain::detail {

struct Hash::Progress {
  XXH3_state_t state;
};

Hash::Hash() : progress_(std::make_unique<Progress>()) { XXH3_64bits_reset(&progress_->state); }
Hash::~Hash() = default;

void Hash::add(std::string_view bytes) {
  if (!bytes.empty()) XXH3_64bits_update(&progress_->state, bytes.data(), bytes.size());
}

std::uint64_t Hash::value() const { return XXH3_64bits_digest(&progress_->state); }

}  // namespace retain::detail
