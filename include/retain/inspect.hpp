// What `retain inspect` shows, for people to read. It links from retain::model.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "retain/stream.hpp"

namespace retain {

/// Rows of printable cells, the first of which names the row. Its wording may change.
using Table = std::vector<std::vector<std::string>>;

/// Its model, and what it sees and holds. This reads all the weights.
RETAIN_API Table inspect(const Stream& stream);
/// A saved state, or a file or folder of tensors. Nothing if it is a model.
RETAIN_API std::optional<Table> inspect_file(const std::filesystem::path& path);

/// What one step of decoding reads from memory: the matrices, and what so many streams like this
/// one remember of `tokens`.
RETAIN_API Index bytes_per_step(const Stream& stream, Index streams, Index tokens);

}  // namespace retain
