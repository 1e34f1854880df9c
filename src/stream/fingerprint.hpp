// A fingerprint, of 16 hexadecimal digits, ties a saved state to what it belongs to. Files keep it,
// so what goes into it must never change for a model that loads today. docs/streams.md lists that.
#pragma once

#include <string>

#include "retain/model.hpp"

namespace retain::detail {

/// Of a resolved spec.
std::string fingerprint_of(const Spec& spec);
/// The same for softmax attention. No fingerprint covers a mask.
std::string fingerprint_of(const Spec& spec, const AttentionOptions& options);

/// Of what the model computes, wherever it came from. Only the first call reads the weights.
std::string fingerprint_of(const Model& model);

}  // namespace retain::detail
