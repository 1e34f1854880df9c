// The configuration of our own dialect, which can say all that an Architecture holds.
#pragma once

#include <string>

#include "formats/json.hpp"
#include "formats/json_text.hpp"
#include "model/model_data.hpp"

namespace retain::detail {

/// Throws Error on a value that is not valid, and on a later version.
Architecture read_own_config(const Json& config);

/// JSON that reads back as the same architecture. A model's fingerprint covers it, and saved
/// streams must open for ever: so a key at its default is left out, and so must any added later be.
JsonMembers own_keys(const Architecture& architecture);
inline std::string own_config(const ModelData& model) {
  return json_text(own_keys(model.architecture));
}

}  // namespace retain::detail
