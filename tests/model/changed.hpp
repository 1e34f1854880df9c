// Golden checkpoints with changes to their configuration and their tensors.
#pragma once

#include <functional>
#include <map>
#include <string>

#include "support/logits.hpp"

namespace retain::test {

using detail::data_of;
using Tensors = std::map<std::string, Tensor>;
using Change = std::function<void(Tensors&)>;

inline fs::path fla() { return checkpoint("fla_default"); }
inline fs::path torchscale() { return checkpoint("torchscale_default_init_deepnorm"); }

/// `patch` is merged into config.json, where null removes a key.
inline Model changed(const fs::path& model, const std::string& patch, const Change& change = {}) {
  const ScratchFolder folder;
  folder.copy_model(model, nlohmann::json::parse(patch));
  if (change) {
    TensorFile file = TensorFile::load(model / "model.safetensors");
    change(file.tensors);
    write_tensors(file, folder / "model.safetensors");
  }
  return Model::load(folder.path());
}

inline testing::AssertionResult refuses_change(const fs::path& model, const std::string& patch,
                                               const std::string& part, const Change& change = {}) {
  return refuses([&] { changed(model, patch, change); }, part);
}

inline Floats some_logits(const Model& model) {
  Context context;
  return logits_of(context, model,
                   std::vector<Token>{1, 5, 9, 2, 6, 5, 3, 5, 8, 9, 7, 9, 3, 2, 3, 8, 4, 6});
}

inline testing::AssertionResult computes_as(const Model& model, const fs::path& original) {
  return same_bits(some_logits(model), some_logits(Model::load(original)));
}

/// Removes the tensors whose names hold `part`.
inline Change without(const std::string& part) {
  return [part](Tensors& tensors) {
    std::erase_if(tensors,
                  [&](const auto& entry) { return entry.first.find(part) != std::string::npos; });
  };
}

}  // namespace retain::test
