#include "import/checkpoint.hpp"

#include <utility>

#include "base/fail.hpp"
#include "formats/checkpoint/model_files.hpp"

namespace retain::detail {

namespace fs = std::filesystem;

Checkpoint::Checkpoint(TensorFile file)
    : path_(std::move(file.path)), tensors_(std::move(file.tensors)) {}

Checkpoint Checkpoint::load(const fs::path& folder, WeightFiles& files) {
  TensorFile all = {folder, {}, {}};
  for (const fs::path& path : files_of_weights(folder)) {
    TensorFile file = files.load(path);
    all.tensors.merge(file.tensors);
    if (!file.tensors.empty()) fail(file.tensors.begin()->second.label, " is in another shard too");
  }
  return Checkpoint(std::move(all));
}

const Tensor& Checkpoint::at(const std::string& name) const {
  if (has(name)) return tensors_.at(name);
  const std::vector<std::string> prefixes = prefixes_of(name);
  fail(path_.native(), " has no tensor ", name,
       prefixes.empty() ? "" : concat(", though it has ", prefixes.front(), name));
}

std::vector<std::string> Checkpoint::prefixes_of(const std::string& name) const {
  std::vector<std::string> prefixes;
  for (const auto& [whole, tensor] : tensors_) {
    if (whole == name || whole.ends_with("." + name)) {
      prefixes.push_back(whole.substr(0, whole.size() - name.size()));
    }
  }
  return prefixes;
}

void Checkpoint::drop_wrappers() {
  std::map<std::string, Tensor> renamed;
  for (const auto& [name, tensor] : tensors_) {
    std::string plain = "." + name;
    for (const std::string_view part :
         {"._orig_mod.", "._checkpoint_wrapped_module.", "._fsdp_wrapped_module."}) {
      for (std::size_t at = 0; (at = plain.find(part)) != std::string::npos;) {
        plain.erase(at, part.size() - 1);
      }
    }
    require(renamed.emplace(plain.substr(1), tensor).second, path_.native(), " has ",
            plain.substr(1), " both with and without a wrapper's name, such as _orig_mod");
  }
  tensors_ = std::move(renamed);
}

void Checkpoint::drop_part(const std::string& part) {
  std::erase_if(tensors_, [&](const auto& entry) {
    return concat(".", entry.first).find(concat(".", part, ".")) != std::string::npos;
  });
}

void Checkpoint::replace_prefix(const std::string& from, const std::string& to) {
  std::map<std::string, Tensor> renamed;
  for (const auto& [name, tensor] : tensors_) {
    const std::string new_name = name.starts_with(from) ? to + name.substr(from.size()) : name;
    require(renamed.emplace(new_name, tensor).second, path_.native(), " has ", new_name,
            " both with and without the prefix ", from);
  }
  tensors_ = std::move(renamed);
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
