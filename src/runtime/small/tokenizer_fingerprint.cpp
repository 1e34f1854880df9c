#include "runtime/fingerprint.hpp"

namespace retain::detail {

/// The small build reads no tokenizer, so its states are those of a model without one.
std::string tokenizer_fingerprint_of(const Model& /*model*/) { return ""; }

}  // namespace retain::detail
