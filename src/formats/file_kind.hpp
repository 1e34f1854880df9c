// What a file is, by its start, so that one which is damaged further on still counts.
#pragma once

#include <cstddef>
#include <filesystem>

namespace retain::detail {

/// So much of a file's start tells its format.
constexpr std::size_t kTellingBytes = 512;

enum class FileKind {
  nothing,  ///< It is missing or empty, or is no regular file.
  state,
  converted_model,
  logits,   ///< As `retain score` writes them.
  results,  ///< As `retain apply` writes them.
  page,
  picture,
  other_tensors,
  other
};

FileKind kind_of_file(const std::filesystem::path& path);
bool holds_tensors(FileKind kind);

/// A file takes the place only of one of its own kind, or of one that is nothing that we know and
/// has the kind's extension. A state has none. Throws Error otherwise.
void require_replaceable(const std::filesystem::path& path, FileKind written);

}  // namespace retain::detail
