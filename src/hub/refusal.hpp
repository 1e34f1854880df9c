// Why a request came to nothing, and what to do about it.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "formats/checkpoint/model_path.hpp"
#include "hub/http.hpp"
#include "hub/settings.hpp"

namespace retain::detail {

/// `file` is empty if the repository itself was sought.
std::string explain_refusal(const Reply& reply, const HubSettings& settings,
                            const RepositoryName& name, const std::string& file);

/// The seconds that a server asks us to wait.
std::optional<std::uint64_t> requested_delay(const Reply& reply);

}  // namespace retain::detail
