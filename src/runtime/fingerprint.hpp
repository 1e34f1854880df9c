// A fingerprint, of 16 hexadecimal digits, ties a saved state to what it belongs to. Files keep it,
// so what goes into it must never change for a model that loads today. fingerprint.cpp lists that.
#pragma once

#include <cstdint>
#include <string>

#include "retain/model.hpp"

namespace retain::detail {

/// Of a resolved spec.
std::string fingerprint_of(const Spec& spec);
/// The same for softmax attention. No fingerprint covers a mask.
std::string fingerprint_of(const Spec& spec, const AttentionOptions& options);

/// So that no stream is saved under it which may have been computed from other weights.
void forget_fingerprint(const Model& model);

/// Of what its ids stand for, and of how it cuts some words.
std::string fingerprint_of(const Tokenizer& tokenizer);
/// Empty if it has none that can be read.
std::string tokenizer_fingerprint_of(const Model& model);

std::string hexadecimal(std::uint64_t value);

}  // namespace retain::detail
