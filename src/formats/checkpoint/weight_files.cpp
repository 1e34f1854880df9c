#include "formats/checkpoint/weight_files.hpp"

#include <algorithm>

#include "formats/checkpoint/damage.hpp"
#include "formats/tensor_files.hpp"

namespace retain::detail {

TensorFile WeightFiles::load(const std::filesystem::path& path) {
  const SharedBytes file = SharedBytes::load(path, room_);
  if (file.is_mapped) {
    mapped_.push_back(file);
  } else {
    room_ -= std::min(room_, file.bytes.size());
  }
  TensorFile tensors = parse_tensors(file, path);
  require_intact(tensors);
  return tensors;
}

void WeightFiles::require_unchanged() const {
  for (const SharedBytes& file : mapped_) file.require_unchanged();
}

}  // namespace retain::detail
