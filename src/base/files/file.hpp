// Files that are read whole, or as a stream. Every failure is an Error that names the file.
#pragma once

#include <sys/stat.h>

#include <cstddef>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "base/files/mapping_guard.hpp"

namespace retain::detail {

/// Owns a file descriptor, or holds −1.
class Descriptor {
 public:
  explicit Descriptor(int number = -1) : number_(number) {}
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor() { reset(-1); }

  int get() const { return number_; }
  void reset(int number);

 private:
  int number_;
};

/// Ends the message about a file that stops too soon.
constexpr const char* kGetItAgain = "; if its download or copy did not finish, get it again";

/// Throws Error, with errno's reason, unless a system call `succeeded`.
void require_system(bool succeeded, const char* action, const std::string& name);

/// The most that is copied of a file, unless its reader asks otherwise. All JSON is within it.
constexpr std::size_t kSmallFile = std::size_t{100} << 20;

/// A file of up to `most_copied` bytes is copied, and then nothing that happens to it matters. A
/// larger one is mapped: it shares the system's cache, and shows whatever is written to the file.
class WholeFile {
 public:
  explicit WholeFile(const std::filesystem::path& path, std::size_t most_copied = kSmallFile);

  std::string_view bytes() const { return {pages_.get(), pages_.get_deleter().size}; }
  bool is_mapped() const { return file_.get() >= 0; }
  /// Throws Error if it is mapped, and has since been written to or could not be read. It may be
  /// renamed or replaced.
  void require_unchanged() const;

 private:
  struct Unmap {
    std::size_t size;
    void operator()(char* pages) const;
  };

  void copy_in();

  std::string name_;
  std::filesystem::path place_;  ///< From the root, since the working directory may change.
  Descriptor file_;
  struct stat opened_;
  std::unique_ptr<char, Unmap> pages_ = {nullptr, {0}};
  std::optional<MappingGuard> guard_;
};

/// Takes bytes of a mapped file out of resident memory, until they are next read.
void release_mapped(std::string_view bytes);

/// At most so many bytes. None if it is not a regular file that can be read.
std::string start_of_file(const std::filesystem::path& path, std::size_t most);
std::string end_of_file(const std::filesystem::path& path, std::size_t most);

class InputFile {
 public:
  /// "-" is standard input.
  explicit InputFile(const std::filesystem::path& path);

  const std::string& name() const { return name_; }
  /// Unknown for a pipe or a terminal.
  std::optional<std::size_t> size() const { return size_; }
  bool is_terminal() const { return is_terminal_; }

  /// Waits at most this long, and tells whether `read` would now return at once.
  bool wait(int milliseconds) const;
  /// The bytes that have arrived, as a view of `buffer`. Empty only at the end, which for a
  /// terminal includes its being closed.
  std::string_view read(std::span<char> buffer);

 private:
  std::string name_;
  Descriptor file_;
  std::optional<std::size_t> size_;
  bool is_terminal_ = false;  ///< Once it is closed, the system no longer says so.
};

}  // namespace retain::detail
