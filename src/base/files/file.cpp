#include "base/files/file.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdint>
#include <new>
#include <system_error>
#include <utility>

#include "base/fail.hpp"
#include "base/memory.hpp"
#include "base/shortages.hpp"

namespace retain::detail {
namespace {

namespace fs = std::filesystem;

/// Whole huge pages would add much to a smaller one's resident memory. A copy is resident anyway.
constexpr std::size_t kLeastHugeFile = 64 * kHugePage;

#if defined(__EMSCRIPTEN__)
constexpr bool kCanMap = false;
#else
constexpr bool kCanMap = true;
#endif

struct stat status_of(const Descriptor& file, const std::string& name) {
  struct stat status = {};
  require_system(file.get() >= 0 && fstat(file.get(), &status) == 0, "open", name);
  require(!S_ISDIR(status.st_mode), name, " is a directory, not a file");
  return status;
}

bool are_same_time(const timespec& a, const timespec& b) {
  return a.tv_sec == b.tv_sec && a.tv_nsec == b.tv_nsec;
}

/// Whether the file has got another name, owner or mode, which counts as a change of its status.
bool is_refiled(const struct stat& before, const struct stat& now, const fs::path& place) {
  struct stat named = {};
  return before.st_nlink != now.st_nlink || before.st_mode != now.st_mode ||
         before.st_uid != now.st_uid || before.st_gid != now.st_gid ||
         stat(place.c_str(), &named) != 0 || named.st_ino != now.st_ino;
}

std::string part_of_file(const fs::path& path, std::size_t most, bool is_at_end) {
  struct stat status = {};
  if (stat(path.c_str(), &status) != 0 || !S_ISREG(status.st_mode)) return "";
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  std::string part(std::cmp_less(status.st_size, most) ? status.st_size : most, '\0');
  const off_t offset = is_at_end ? status.st_size - std::ssize(part) : 0;
  part.resize(std::max<ssize_t>(pread(file.get(), part.data(), part.size(), offset), 0));
  return part;
}

}  // namespace

void Descriptor::reset(int number) {
  if (number_ >= 0) close(number_);
  number_ = number;
}

void require_system(bool succeeded, const char* action, const std::string& name) {
  if (succeeded) return;
  const std::string reason = std::generic_category().message(errno);
  fail("cannot ", action, " ", name, ": ", reason);
}

WholeFile::WholeFile(const fs::path& path, std::size_t most_copied)
    : name_(path.native()),
      // Without O_NONBLOCK, opening a named pipe would wait for a writer.
      file_(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)),
      opened_(status_of(file_, name_)) {
  require(S_ISREG(opened_.st_mode), name_, " is a pipe or a device; save it to a file first");
  require(opened_.st_size > 0, name_, " is empty", kGetItAgain);
  place_ = fs::absolute(path);
  const auto size = static_cast<std::size_t>(opened_.st_size);
  const bool is_copied = size <= most_copied || !kCanMap;
  void* pages =
      is_copied ? mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)
                : mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file_.get(), 0);
  if (pages == MAP_FAILED && errno == ENOMEM && is_copied) throw std::bad_alloc();
  require_system(pages != MAP_FAILED, "map", name_);
  pages_ = {static_cast<char*>(pages), {size}};
#if defined(__linux__)
  // Every step reads all weights, and small pages would have it wait for the page tables.
  if (size >= (is_copied ? 2 * kHugePage : kLeastHugeFile)) madvise(pages, size, MADV_HUGEPAGE);
#endif
  if (is_copied) {
    copy_in();
  } else {
    guard_.emplace(bytes());
  }
}

void WholeFile::Unmap::operator()(char* pages) const { munmap(pages, size); }

void WholeFile::copy_in() {
  for (std::span<char> rest(pages_.get(), bytes().size()); !rest.empty();) {
    const ssize_t count = ::read(file_.get(), rest.data(), rest.size());
    require_system(count >= 0 || errno == EINTR, "read", name_);
    require(count != 0, name_, " was cut short while it was being read");
    if (count > 0) rest = rest.subspan(count);
  }
  require_unchanged();
  file_.reset(-1);
}

void WholeFile::require_unchanged() const {
  if (!is_mapped()) return;
  const struct stat now = status_of(file_, name_);
  // A writer can put the time of the last write back, as cp -p does, but not that of the status.
  const bool is_as_it_was =
      now.st_size == opened_.st_size && are_same_time(now.st_mtim, opened_.st_mtim) &&
      (are_same_time(now.st_ctim, opened_.st_ctim) || is_refiled(opened_, now, place_));
  if (!is_as_it_was) {
    throw BadData(concat(name_,
                         " was touched or overwritten while it was in use; to replace it safely, ",
                         "rename a new file over it, as mv does"));
  }
  if (guard_ && guard_->has_faulted()) {
    throw BadData(concat(name_, " could not be read while it was in use"));
  }
}

void release_mapped(std::string_view bytes) {
  const std::size_t lead = reinterpret_cast<std::uintptr_t>(bytes.data()) % getpagesize();
  madvise(const_cast<char*>(bytes.data() - lead), lead + bytes.size(), MADV_DONTNEED);
}

std::string start_of_file(const fs::path& path, std::size_t most) {
  return part_of_file(path, most, false);
}

std::string end_of_file(const fs::path& path, std::size_t most) {
  return part_of_file(path, most, true);
}

InputFile::InputFile(const fs::path& path)
    : name_(path == "-" ? "standard input" : path.native()),
      file_(path == "-" ? fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0)
                        : open(path.c_str(), O_RDONLY | O_CLOEXEC)) {
  const struct stat status = status_of(file_, name_);
  if (S_ISREG(status.st_mode)) size_ = status.st_size;
  is_terminal_ = isatty(file_.get()) != 0;
}

bool InputFile::wait(int milliseconds) const {
  pollfd request = {file_.get(), POLLIN, 0};
  const int ready = poll(&request, 1, milliseconds);
  require_system(ready >= 0 || errno == EINTR, "read", name_);
  return ready > 0;
}

std::string_view InputFile::read(std::span<char> buffer) {
  while (true) {
    const ssize_t count = ::read(file_.get(), buffer.data(), buffer.size());
    if (count >= 0) return {buffer.data(), static_cast<std::size_t>(count)};
    if (errno == EIO && is_terminal_) return {};
    require_system(errno == EINTR, "read", name_);
  }
}

}  // namespace retain::detail
