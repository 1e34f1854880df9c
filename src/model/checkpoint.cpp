#include "model/checkpoint.hpp"

#include <set>
#include <system_error>
#include <utility>

#include "core/fail.hpp"
#include "io/json.hpp"
#include "io/tensor_files.hpp"

namespace retain::detail {
namespace {

namespace fs = std::filesystem;

/// A link that leads nowhere counts, so that it is reported as what it is.
bool is_present(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(fs::symlink_status(path, ignored));
}

std::set<fs::path> shards_in(const fs::path& index) {
  std::set<fs::path> shards;
  const Json map = Json::load(index)["weight_map"];
  for (const auto& [tensor, shard] : map.members()) {
    const std::string name = shard.string();
    if (name.empty() || name.find_first_of(std::string_view("/\0", 2)) != std::string::npos) {
      shard.reject("but a shard must lie beside its index");
    }
    shards.insert(index.parent_path() / name);
  }
  if (shards.empty()) map.reject("but must name the shards");
  return shards;
}

/// torch.save's files have no customary name. Empty if there is none.
std::set<fs::path> only_pytorch_file(const fs::path& folder) {
  for (const char* extension : {".pt", ".pth"}) {
    std::set<fs::path> files;
    std::error_code error;
    for (const fs::path& file : fs::directory_iterator(folder, error)) {
      if (file.extension() == extension && !file.filename().native().starts_with('.')) {
        files.insert(file);
      }
    }
    require(files.size() <= 1, folder.native(), " has several ", extension,
            " files and no index; name the one that holds the weights");
    if (!files.empty()) return files;
  }
  return {};
}

std::set<fs::path> files_of_weights(const fs::path& folder) {
  for (const std::string name :
       {"model.safetensors", "pytorch_model.bin", "model.pt", "model.pth", "model.bin"}) {
    const fs::path index = folder / (name + ".index.json");
    if (is_present(folder / name)) return {folder / name};
    if (is_present(index)) return shards_in(index);
  }
  std::set<fs::path> files = only_pytorch_file(folder);
  require(!files.empty(), folder.native(),
          " has no model.safetensors, pytorch_model.bin or model.pt, whole or in shards");
  return files;
}

}  // namespace

Checkpoint::Checkpoint(TensorFile file)
    : path_(std::move(file.path)), tensors_(std::move(file.tensors)) {}

Checkpoint Checkpoint::load(const fs::path& folder) {
  TensorFile all = {folder, {}, {}};
  for (const fs::path& path : files_of_weights(folder)) {
    TensorFile file = load_tensors(path);
    all.tensors.merge(file.tensors);
    if (!file.tensors.empty()) fail(file.tensors.begin()->second.label, " is in another shard too");
  }
  return Checkpoint(std::move(all));
}

const Tensor& Checkpoint::at(const std::string& name) const {
  require(has(name), path_.native(), " has no tensor ", name);
  return tensors_.at(name);
}

void Checkpoint::put(const std::string& name, Tensor tensor) {
  tensors_.insert_or_assign(name, std::move(tensor));
}

Tensor Checkpoint::take(const std::string& name) {
  Tensor tensor = at(name);
  tensors_.erase(name);
  return tensor;
}

Tensor Checkpoint::take(const std::string& name, const Dims& dims) {
  at(name).require_dims(dims);
  return take(name);
}

void Checkpoint::require_all_taken() const {
  if (tensors_.empty()) return;
  fail(tensors_.begin()->second.label,
       " has no place in the supported architecture that the configuration describes");
}

}  // namespace retain::detail
