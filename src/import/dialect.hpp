// A dialect is one implementation's way to save a model. Each is translated into our own, and
// nothing after that knows where a model came from.
#pragma once

#include <string_view>
#include <vector>

#include "formats/json.hpp"
#include "import/checkpoint.hpp"
#include "model/architecture.hpp"

namespace retain::detail {

struct Dialect {
  /// The values of `model_type` that it reads.
  std::vector<std::string_view> model_types;
  /// Where dialects share one of those, whether the checkpoint is this one's. Null says yes.
  bool (*recognizes)(const Json& config, const Checkpoint& tensors) = nullptr;
  /// Null, or throws whatever Error the configuration alone would make `translate` throw, so that
  /// the weights need not be downloaded first.
  void (*require_supported)(const Json& config) = nullptr;
  /// Also moves the tensors that it explains from `theirs` to our names in `ours`.
  Architecture (*translate)(const Json& config, Checkpoint& theirs, Checkpoint& ours);
  const char* body;       ///< The prefix of every tensor but the head.
  const char* embedding;  ///< Within the body.
  const char* head;
  /// The parts of a checkpoint that its language model does without, as in Checkpoint::drop_part.
  std::vector<const char*> unused_parts = {};
};

// A line for each NAME_dialect() in import/dialects. The first that takes a checkpoint reads it.
#define RETAIN_DIALECTS(DIALECT) \
  DIALECT(own)                   \
  DIALECT(torchscale)            \
  DIALECT(syncdoth)              \
  DIALECT(early_xpos)            \
  DIALECT(fla)                   \
  DIALECT(llama)                 \
  DIALECT(mamba2)                \
  DIALECT(granite)               \
  DIALECT(falcon_h1)             \
  DIALECT(qwen3_5)

#define RETAIN_DECLARE_DIALECT(name) Dialect name##_dialect();
RETAIN_DIALECTS(RETAIN_DECLARE_DIALECT)
#undef RETAIN_DECLARE_DIALECT

}  // namespace retain::detail
