#pragma once

#include "formats/safetensors.hpp"

namespace retain::detail {

/// The tensor that ends a converted model, and holds the hash of all before it.
constexpr const char* kChecksumTensor = "checksum";

/// Whether the last 8 bytes are the hash of all before them.
bool ends_with_its_checksum(const SharedBytes& file);

/// Reads through a file of a model's weights, and throws Error if it is damaged. That goes by its
/// checksums if it has any, and otherwise by the zeros in it.
void require_intact(const TensorFile& weights);

}  // namespace retain::detail
