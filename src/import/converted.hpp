// The single file that holds a whole model. docs/formats/model.md specifies it.
#pragma once

#include <string_view>

#include "formats/checkpoint/damage.hpp"
#include "formats/checkpoint/model_files.hpp"
#include "formats/safetensors.hpp"
#include "model/model_data.hpp"

namespace retain::detail {

constexpr Index kConvertedVersion = 1;
/// With a tensor's name, the key of the metadata that names its packing.
constexpr std::string_view kPackingPrefix = "packing/";

/// The dimensions of the U8 tensor that holds a packed matrix.
Dims packed_dims(cpu::Packing packing, Index outputs, Index inputs);

/// Reads none of the matrices. Throws Error if it is of a later version, names
/// an unknown packing, or is not what its configuration describes.
ModelData read_converted(TensorFile file);

}  // namespace retain::detail
