#include "formats/checkpoint/damage.hpp"

#include <cstdint>

#include "base/fail.hpp"
#include "base/files/hash.hpp"
#include "formats/checkpoint/model_files.hpp"
#include "formats/checkpoint/zero_runs.hpp"

namespace retain::detail {

bool ends_with_its_checksum(const SharedBytes& file) {
  std::uint64_t checksum = 0;
  if (file.bytes.size() < sizeof checksum) return false;
  Hash hash;
  file.share(file.bytes.substr(0, file.bytes.size() - sizeof checksum))
      .read_through([&](std::string_view piece) { hash.add(piece); });
  checksum = hash.value();
  return file.bytes.ends_with({reinterpret_cast<const char*>(&checksum), sizeof checksum});
}

void require_intact(const TensorFile& weights) {
  if (is_converted(weights) && weights.find(kChecksumTensor) != nullptr) {
    require(ends_with_its_checksum(weights.whole), weights.path.native(),
            " has been altered or damaged: its checksum does not match");
  } else if (!weights.is_verified) {
    require_own_zeros(weights);
  }
}

}  // namespace retain::detail
