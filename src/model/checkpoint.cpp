#include "model/checkpoint.hpp"

#include <set>
#include <system_error>

#include "core/fail.hpp"
#include "io/json.hpp"
#include "io/safetensors.hpp"

namespace retain::detail {
namespace {

namespace fs = std::filesystem;

bool is_present(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(fs::symlink_status(path, ignored));
}

std::set<std::string> shard_names(const fs::path& index) {
  std::set<std::string> names;
  for (const auto& [tensor, shard] : Json::load(index)["weight_map"].members()) {
    const std::string name = shard.string();
    if (name.find_first_of(std::string_view("/\0", 2)) != std::string::npos) {
      shard.reject("but a shard must lie beside its index");
    }
    names.insert(name);
  }
  return names;
}

}  // namespace

Checkpoint::Checkpoint(const fs::path& folder) : folder_(folder) {
  const fs::path single = folder / "model.safetensors";
  const fs::path index = folder / "model.safetensors.index.json";
  if (is_present(single)) {
    add_file(single);
  } else {
    require(
        is_present(index), folder.native(),
        " has no model.safetensors, whole or in shards; no other format of weights is supported");
    for (const std::string& name : shard_names(index)) add_file(folder / name);
  }
}

void Checkpoint::add_file(const fs::path& path) {
  TensorFile file = TensorFile::load(path);
  tensors_.merge(file.tensors);
  if (!file.tensors.empty()) fail(file.tensors.begin()->second.label, " is in another shard too");
}

Tensor Checkpoint::take(const std::string& name, const Dims& dims) {
  auto node = tensors_.extract(name);
  require(!node.empty(), folder_.native(), " has no tensor ", name);
  node.mapped().require_dims(dims);
  return std::move(node.mapped());
}

void Checkpoint::require_all_taken() const {
  if (tensors_.empty()) return;
  fail(tensors_.begin()->second.label,
       " has no place in the supported architecture that config.json describes");
}

}  // namespace retain::detail
