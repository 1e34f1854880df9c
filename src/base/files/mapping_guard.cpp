#include "base/files/mapping_guard.hpp"

#include <sys/mman.h>

#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstdint>
#include <mutex>

namespace retain::detail {

/// The handler can take no lock, so entries are used again and never freed.
struct MappingGuard::Entry {
  std::atomic<const char*> begin = nullptr;  ///< Null while it is free.
  std::atomic<std::size_t> size = 0;
  std::atomic<bool> has_faulted = false;
  Entry* next = nullptr;
};

namespace {

std::mutex guards_mutex;
std::atomic<MappingGuard::Entry*> first_guard = nullptr;
struct sigaction earlier_action;

bool replace_with_zeros(const void* address) {
  for (MappingGuard::Entry* entry = first_guard; entry != nullptr; entry = entry->next) {
    const char* begin = entry->begin;
    const std::size_t size = entry->size;
    const std::size_t offset =
        reinterpret_cast<std::uintptr_t>(address) - reinterpret_cast<std::uintptr_t>(begin);
    if (begin == nullptr || offset >= size || entry->begin != begin) continue;
    entry->has_faulted = true;
    return mmap(const_cast<char*>(begin), size, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED,
                -1, 0) != MAP_FAILED;
  }
  return false;
}

void on_bus_error(int signal, siginfo_t* info, void* context) {
  const int saved_errno = errno;
  const bool is_fault = info->si_code > 0;  // Otherwise a process has sent it.
  const bool is_ours = is_fault && replace_with_zeros(info->si_addr);
  errno = saved_errno;
  if (is_ours || (!is_fault && earlier_action.sa_handler == SIG_IGN)) return;
  if (earlier_action.sa_handler == SIG_DFL || earlier_action.sa_handler == SIG_IGN) {
    std::signal(signal, SIG_DFL);
    std::raise(signal);
  } else if ((earlier_action.sa_flags & SA_SIGINFO) != 0) {
    earlier_action.sa_sigaction(signal, info, context);
  } else {
    earlier_action.sa_handler(signal);
  }
}

}  // namespace

MappingGuard::MappingGuard(std::string_view mapping) {
  const std::scoped_lock lock(guards_mutex);
  entry_ = first_guard;
  while (entry_ != nullptr && entry_->begin != nullptr) entry_ = entry_->next;
  if (entry_ == nullptr) {
    entry_ = new Entry{.next = first_guard};
    if (first_guard.exchange(entry_) == nullptr) {
      struct sigaction action = {};
      action.sa_sigaction = on_bus_error;
      action.sa_flags = SA_SIGINFO | SA_ONSTACK;
      sigaction(SIGBUS, &action, &earlier_action);
    }
  }
  entry_->has_faulted = false;
  entry_->size = mapping.size();
  entry_->begin = mapping.data();
}

MappingGuard::~MappingGuard() { entry_->begin = nullptr; }

bool MappingGuard::has_faulted() const { return entry_->has_faulted; }

}  // namespace retain::detail
