// What the readers of binary formats share.
#pragma once

#include <cstring>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "base/fail.hpp"
#include "base/files/file.hpp"

namespace retain::detail {

/// Bytes, and what keeps them alive.
struct SharedBytes {
  std::string_view bytes;
  std::shared_ptr<const void> owner = {};  ///< Empty if they are the caller's.
  bool is_mapped = false;

  /// As a WholeFile.
  static SharedBytes load(const std::filesystem::path& path, std::size_t most_copied = kSmallFile) {
    const auto file = std::make_shared<const WholeFile>(path, most_copied);
    return {file->bytes(), file, file->is_mapped()};
  }
  /// For a reader that will not ask whether they have changed. A file is mapped only if it holds no
  /// tensors, or is too large to be worked on.
  static SharedBytes copy_tensors(const std::filesystem::path& path);
  static SharedBytes borrow(std::span<const std::byte> bytes) {
    return {{reinterpret_cast<const char*>(bytes.data()), bytes.size()}};
  }
  static SharedBytes own(std::string bytes) {
    const auto kept = std::make_shared<const std::string>(std::move(bytes));
    return {*kept, kept};
  }

  /// `part` lies within these bytes.
  SharedBytes share(std::string_view part) const { return {part, owner, is_mapped}; }

  /// As WholeFile's.
  void require_unchanged() const {
    if (is_mapped) static_cast<const WholeFile*>(owner.get())->require_unchanged();
  }

  /// Calls `visit` on one piece after another, so that a mapped file is never resident as a whole.
  template <class Visit>
  void read_through(const Visit& visit) const {
    constexpr std::size_t kPiece = std::size_t{16} << 20;
    for (std::size_t done = 0; done < bytes.size(); done += kPiece) {
      visit(bytes.substr(done, kPiece));
      if (is_mapped) release_mapped(bytes.substr(done, kPiece));
    }
  }
};

/// The most bytes that a file may stand for, by compression or by views that share their data.
inline std::size_t most_unpacked_bytes(std::size_t file_bytes) {
  return (std::size_t{256} << 20) + 32 * file_bytes;
}

/// For quoting part of a file in a message.
inline std::string shorten(std::string_view text, std::size_t most) {
  return text.size() <= most ? std::string(text) : concat(text.substr(0, most), "...");
}

/// Goes through bytes from the front, and throws Error rather than pass their end.
class ByteReader {
 public:
  /// `label` starts the messages.
  ByteReader(std::string_view bytes, std::string label) : rest_(bytes), label_(std::move(label)) {}

  const std::string& label() const { return label_; }
  std::string_view rest() const { return rest_; }

  std::string_view take(std::size_t count) {
    require(count <= rest_.size(), label_, " is cut short", kGetItAgain);
    const std::string_view taken = rest_.substr(0, count);
    rest_.remove_prefix(count);
    return taken;
  }

  /// Little-endian.
  template <class Number>
  Number number() {
    Number value = 0;
    std::memcpy(&value, take(sizeof value).data(), sizeof value);
    return value;
  }

  /// Up to the next `end`, which is passed over.
  std::string_view take_until(char end) {
    const std::string_view taken = take(rest_.find(end));
    take(1);
    return taken;
  }

 private:
  std::string_view rest_;
  std::string label_;
};

}  // namespace retain::detail
