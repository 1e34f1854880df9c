// Files in three manners: mapped whole, read as a stream, and replaced in one step. Every failure
// is an Error that names the file.
#pragma once

#include <chrono>
#include <cstddef>
#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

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

class MappedFile {
 public:
  explicit MappedFile(const std::filesystem::path& path);
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;
  ~MappedFile();

  std::string_view bytes() const { return {static_cast<const char*>(data_), size_}; }

 private:
  void* data_ = nullptr;
  std::size_t size_ = 0;
};

class InputFile {
 public:
  /// "-" is standard input.
  explicit InputFile(const std::filesystem::path& path);

  const std::string& name() const { return name_; }
  /// Unknown for a pipe or a terminal.
  std::optional<std::size_t> size() const { return size_; }
  bool is_terminal() const { return is_terminal_; }

  /// Waits at most this long, and tells whether `read` would now return at once.
  bool wait(std::chrono::milliseconds time) const;
  /// The bytes that have arrived, as a view of `buffer`. Empty only at the end, which for a
  /// terminal includes its being closed.
  std::string_view read(std::span<char> buffer);

 private:
  std::string name_;
  Descriptor file_;
  std::optional<std::size_t> size_;
  bool is_terminal_ = false;  ///< Once it is closed, the system no longer says so.
};

/// Writes beside `path`, and takes its place only on commit, so that a failure leaves an earlier
/// file whole. That file's permissions stay. A device, a pipe and "-", which is standard output,
/// are written directly.
class OutputFile {
 public:
  explicit OutputFile(const std::filesystem::path& path);
  ~OutputFile();

  void write(std::span<const std::byte> bytes);
  void commit();

 private:
  void flush();

  /// Whole huge pages are written, so that the page cache can keep a converted model in them.
  std::vector<std::byte> pending_;
  std::string name_;
  std::filesystem::path target_;
  std::filesystem::path temporary_;
  bool is_unnamed_ = false;
  Descriptor file_;
};

/// Throws Error if an OutputFile could not be made, so that long work can fail before it starts.
void require_writable(const std::filesystem::path& path);

/// Whether what is written to `descriptor` ends up in `path`. Nothing ends up in /dev/null.
bool leads_to(int descriptor, const std::filesystem::path& path);

}  // namespace retain::detail
