#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>

#include "formats/bytes.hpp"

namespace retain::detail {

/// A zip archive in memory, read through libzip.
class ZipArchive {
 public:
  struct Member {
    std::uint64_t index;
    std::uint64_t size;
    bool is_compressed;
    std::uint32_t checksum;
  };
  using Members = std::map<std::string, Member, std::less<>>;

  /// Whether this build has libzip.
  static bool is_available();
  static bool recognises(std::string_view bytes) {
    return bytes.starts_with("PK\3\4") || bytes.starts_with("PK\5\6");
  }

  /// Throws Error if the archive is damaged, unpacks to too much, or the build has no libzip.
  ZipArchive(SharedBytes file, std::string name);
  ZipArchive(const ZipArchive&) = delete;
  ZipArchive& operator=(const ZipArchive&) = delete;
  ~ZipArchive();

  const Members& members() const { return members_; }
  std::size_t file_bytes() const { return file_.bytes.size(); }
  /// torch.save can be told to leave them out, and then writes 0 for each.
  bool has_checksums() const { return has_checksums_; }

  // What these return outlives the archive. Each throws Error if there is no such member.

  /// A copy, held to the member's checksum.
  SharedBytes copy(const std::string& member);
  /// The same in place, unless the member is compressed.
  SharedBytes view(const std::string& member);

 private:
  class Library;
  const Member& find(const std::string& member) const;

  SharedBytes file_;
  std::string name_;
  std::unique_ptr<Library> library_;
  Members members_;
  bool has_checksums_;
};

}  // namespace retain::detail
