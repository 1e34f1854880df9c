#include "bindings/c/realtime/watch.hpp"

#include <dlfcn.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <cstddef>

namespace {

enum Finding { kClean, kFailed, kAllocated, kLocked };
constexpr std::array kFindings = {"", "failed", "allocated", "took a lock"};

bool is_watching = false;
long blocks = 0;

void notice(Finding finding) {
  if (is_watching) _exit(finding);
}

void* counted(void* block) {
  blocks += block != nullptr ? 1 : 0;
  return block;
}

/// After this, any system call but the one that ends the process is fatal.
bool forbid_system_calls() {
  std::array<sock_filter, 4> rules = {
      {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
       BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_exit_group, 0, 1),
       BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
       BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS)}};
  const sock_fprog program = {rules.size(), rules.data()};
  prctl(PR_SET_DUMPABLE, 0, 0, 0, 0);
  return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
         prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) == 0;
}

int status_of_child(const std::function<int()>& body) {
  const pid_t child = fork();
  if (child == 0) _exit(body());
  int status = -1;
  waitpid(child, &status, 0);
  return status;
}

}  // namespace

// Under names of their own, so that their types need not match the C library's declarations.
#pragma GCC visibility push(default)
#define RETAIN_ALIAS(result, ours, parameters, theirs) result ours parameters asm(#theirs)

RETAIN_ALIAS(void*, real_malloc, (std::size_t), __libc_malloc);
RETAIN_ALIAS(void*, real_calloc, (std::size_t, std::size_t), __libc_calloc);
RETAIN_ALIAS(void*, real_realloc, (void*, std::size_t), __libc_realloc);
RETAIN_ALIAS(void*, real_memalign, (std::size_t, std::size_t), __libc_memalign);
RETAIN_ALIAS(void, real_free, (void*), __libc_free);

#define RETAIN_WATCH(result, name, parameters, finding, value) \
  RETAIN_ALIAS(result, watched_##name, parameters, name);      \
  result watched_##name parameters {                           \
    notice(finding);                                           \
    return value;                                              \
  }

using std::size_t;
RETAIN_WATCH(void*, malloc, (size_t size), kAllocated, counted(real_malloc(size)))
RETAIN_WATCH(void*, calloc, (size_t count, size_t size), kAllocated,
             counted(real_calloc(count, size)))
RETAIN_WATCH(void*, realloc, (void* old, size_t size), kAllocated,
             old != nullptr ? real_realloc(old, size) : counted(real_malloc(size)))
RETAIN_WATCH(void*, memalign, (size_t step, size_t size), kAllocated,
             counted(real_memalign(step, size)))
RETAIN_WATCH(void*, aligned_alloc, (size_t step, size_t size), kAllocated,
             counted(real_memalign(step, size)))
RETAIN_WATCH(int, posix_memalign, (void** block, size_t step, size_t size), kAllocated,
             (*block = counted(real_memalign(step, size))) != nullptr ? 0 : ENOMEM)
RETAIN_WATCH(void, free, (void* block), kAllocated,
             (blocks -= block != nullptr ? 1 : 0, real_free(block)))

// None of these takes more than two pointers.
#define RETAIN_WATCH_LOCK(name)                               \
  RETAIN_WATCH(int, name, (void* lock, void* other), kLocked, \
               reinterpret_cast<int (*)(void*, void*)>(dlsym(RTLD_NEXT, #name))(lock, other))

RETAIN_WATCH_LOCK(pthread_mutex_lock)
RETAIN_WATCH_LOCK(pthread_mutex_trylock)
RETAIN_WATCH_LOCK(pthread_mutex_timedlock)
RETAIN_WATCH_LOCK(pthread_rwlock_rdlock)
RETAIN_WATCH_LOCK(pthread_rwlock_wrlock)
RETAIN_WATCH_LOCK(pthread_spin_lock)
RETAIN_WATCH_LOCK(pthread_once)
RETAIN_WATCH_LOCK(sem_wait)
RETAIN_WATCH_LOCK(__cxa_guard_acquire)  // The first use of a static variable.
#pragma GCC visibility pop

namespace retain::test {

std::string watch(const std::function<bool()>& body) {
  const int status = status_of_child([&] {
    forbid_system_calls();
    is_watching = true;
    return body() ? kClean : kFailed;
  });
  if (WIFEXITED(status)) return kFindings.at(WEXITSTATUS(status));
  return WTERMSIG(status) == SIGSYS ? "made a system call" : "failed";
}

bool can_watch_system_calls() {
  return status_of_child([] { return forbid_system_calls() ? 0 : 1; }) == 0;
}

long heap_blocks() { return blocks; }

}  // namespace retain::test
