// What the environment says of the hub, by the names and rules of huggingface_hub.
#pragma once

#include <string>

#include "hub/http.hpp"

namespace retain::detail {

struct HubSettings {
  /// Throws Error, naming the variable, if one cannot be used.
  static HubSettings from_environment();

  Url endpoint;  ///< With no slash at its end.
  std::string token = {};
  std::string token_source = {};  ///< The variable or the file, which messages name in its place.
  long idle_seconds = 10;
  std::string certificates = {};
};

/// The variable that forbids the network, or null.
const char* offline_variable();

}  // namespace retain::detail
