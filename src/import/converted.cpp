#include "import/converted.hpp"

#include <algorithm>
#include <charconv>
#include <map>
#include <utility>

#include "base/fail.hpp"
#include "import/checkpoint.hpp"
#include "import/dialects/own.hpp"
#include "model/build.hpp"
#include "ops/rows/quantize.hpp"
#include "text/tokenizer_files.hpp"

namespace retain::detail {
namespace {

using Packings = std::map<std::string, Packing>;

const std::string& metadata_at(const TensorFile& file, const std::string& key) {
  require(file.metadata.contains(key), file.path.native(), " has no ", key, " in its metadata");
  return file.metadata.at(key);
}

void require_known_version(const TensorFile& file) {
  const std::string& text = metadata_at(file, "format_version");
  Index version = 0;
  const char* end = std::from_chars(text.data(), text.data() + text.size(), version).ptr;
  require(end == text.data() + text.size() && version >= 1 && version <= kConvertedVersion,
          file.path.native(), " has format_version '", text, "', but this release reads up to ",
          kConvertedVersion);
}

Packings read_packings(const TensorFile& file) {
  Packings packings;
  for (const auto& [key, value] : file.metadata) {
    if (!key.starts_with(kPackingPrefix)) continue;
    const std::string name = key.substr(kPackingPrefix.size());
    const Tensor& tensor = file.at(name);
    const std::optional<Packing> packing = find_packing(value);
    if (!packing) fail(tensor.label, " has the packing '", value, "', which this release lacks");
    require(tensor.type == "U8", tensor.label, " is ", tensor.type,
            ", but a packed one must be U8");
    packings[name] = *packing;
  }
  return packings;
}

class PackedCheckpoint : public Checkpoint {
 public:
  PackedCheckpoint(TensorFile file, Packings packings)
      : Checkpoint(std::move(file)), packings_(std::move(packings)) {}

  Tensor take_matrix(const std::string& name, MatrixRole role, Index outputs,
                     Index inputs) override {
    if (!packings_.contains(name)) return Checkpoint::take_matrix(name, role, outputs, inputs);
    const Packing packing = packings_.at(name);
    Tensor matrix = take(name, packed_dims(packing, outputs, inputs));
    matrix.type = name_of(packing);
    matrix.dims = {outputs, inputs};
    return matrix;
  }

 private:
  Packings packings_;
};

}  // namespace

Dims packed_dims(Packing packing, Index outputs, Index inputs) {
  return {divide_up(outputs, cpu::kTileOutputs), cpu::tile_count(inputs), cpu::tile_bytes(packing)};
}

ModelData read_converted(TensorFile file) {
  require_known_version(file);
  Packings packings = read_packings(file);
  const Architecture architecture =
      read_own_config(Json::parse(metadata_at(file, "config"), file.path.native() + ": config"));
  file.tensors.erase(kChecksumTensor);
  std::erase_if(file.tensors,
                [](const auto& entry) { return entry.first.starts_with(kTokenizerTensorPrefix); });

  PackedCheckpoint checkpoint(std::move(file), std::move(packings));
  ModelData model = build_model(architecture, checkpoint);
  checkpoint.require_all_taken();
  return model;
}

}  // namespace retain::detail
