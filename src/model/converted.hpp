// The single file that holds a whole model. docs/formats/model.md specifies it.
#pragma once

#include <string_view>

#include "io/damage.hpp"
#include "io/model_files.hpp"
#include "io/safetensors.hpp"
#include "model/description.hpp"

namespace retain::detail {

constexpr Index kConvertedVersion = 1;
/// With a tensor's name, the key of the metadata that names its packing.
constexpr std::string_view kPackingPrefix = "packing/";

/// The dimensions of the U8 tensor that holds a packed matrix.
Dims packed_dims(cpu::Packing packing, Index outputs, Index inputs);

/// Reads none of the matrices. Throws Error if it is of a later version, names
/// an unknown packing, or is not what its configuration describes.
Description read_converted(TensorFile file);

}  // namespace retain::detail
