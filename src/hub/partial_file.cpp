#include "hub/partial_file.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>
#include <utility>

namespace retain::detail {

namespace fs = std::filesystem;

void require_file_call(bool succeeded, const fs::path& path) {
  if (succeeded) return;
  const std::error_code error(errno, std::generic_category());
  throw fs::filesystem_error("cannot write", path, error);
}

PartialFile::PartialFile(fs::path path)
    : path_(std::move(path)),
      file_(open(path_.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666)) {
  require_file_call(file_.get() >= 0, path_);
  const off_t end = lseek(file_.get(), 0, SEEK_END);
  require_file_call(end >= 0, path_);
  size_ = end;
}

PartialFile::~PartialFile() {
  if (size_ == 0) unlink(path_.c_str());
}

void PartialFile::append(std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t count = write(file_.get(), bytes.data(), bytes.size());
    require_file_call(count >= 0 || errno == EINTR, path_);
    if (count <= 0) continue;
    bytes.remove_prefix(count);
    size_ += count;
  }
}

void PartialFile::cut_to(std::uint64_t size) {
  if (size == size_) return;
  require_file_call(ftruncate(file_.get(), static_cast<off_t>(size)) == 0, path_);
  size_ = size;
}

void PartialFile::move_to(const fs::path& target) {
  require_file_call(fsync(file_.get()) == 0, path_);
  fs::rename(path_, target);
}

}  // namespace retain::detail
