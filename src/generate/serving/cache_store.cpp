#include "generate/serving/cache_store.hpp"

#include <algorithm>
#include <future>
#include <utility>

#if defined(__GLIBC__)
#include <malloc.h>
#endif

#include "base/fail.hpp"
#include "base/files/hash.hpp"
#include "base/strings/utf8.hpp"
#include "generate/chat_prompts.hpp"
#include "runtime/fingerprint.hpp"

namespace retain::detail {
namespace {

constexpr std::size_t kLeastLeavingBytes = std::size_t{16} << 20;
/// As many as one request may leave.
constexpr std::size_t kLeastLeavingStates = 4;
constexpr std::size_t kLeastBytesBetweenReturns = std::size_t{4} << 20;

template <class Slots>
std::size_t bytes_in(const Slots& slots) {
  std::size_t bytes = 0;
  for (const auto& slot : slots) bytes += slot.bytes;
  return bytes;
}

/// A hash of some logits, which any change to the kernels' arithmetic is all but sure to change.
std::string probe(const Model& model, Context& context) {
  constexpr Index kTokens = 72;  // More than a chunk or a tile.
  std::vector<Token> tokens(kTokens);
  for (Index i = 0; i < kTokens; ++i) tokens[i] = static_cast<Token>(i % model.info().vocabulary);
  Stream stream(model, {.token_limit = kTokens});
  const std::span<const float> logits = stream.feed(context, tokens);
  Hash hash;
  hash.add({reinterpret_cast<const char*>(logits.data()), logits.size_bytes()});
  return hexadecimal(hash.value());
}

}  // namespace

CacheStore::CacheStore(PrefixCacheOptions options) : options_(std::move(options)) {
  require(!options_.tenants.empty(), "tenants is empty");
  for (const std::string& tenant : options_.tenants) {
    require(shelves_.try_emplace(tenant).second, "tenants has one name twice");
  }
  require(!options_.write_through || !options_.directory.empty(),
          "write_through needs a directory");
  if (options_.directory.empty()) return;
  directory_.emplace(options_);
  measure_directory();
}

CacheStore& CacheStore::of(const PrefixCache& cache) {
  require(cache.store_ != nullptr, "the prefix cache has been moved from");
  return *cache.store_;
}

void CacheStore::require_tenant(std::string_view tenant) const {
  require(shelves_.contains(tenant), "the tenant '", printable(tenant),
          "' is not one of the prefix cache's tenants");
}

std::string CacheStore::arithmetic_of(const Model& model, Context& context) {
  std::string place = model.backend() == Backend::cpu ? std::string(context.code_path())
                                                      : "cuda " + model.device_name();
  if (!directory_) return place;
  const std::string name =
      concat(model.fingerprint(), " ", tokenizer_fingerprint_of(model), " ", place, " ");
  // The probe runs under the model's masks, and its answer must not depend on who asked first.
  const std::string asked = Scope::of(Stream(model), name, {}).description;
  std::unique_lock lock(mutex_);
  if (!probes_.contains(asked)) {
    lock.unlock();
    std::string found = probe(model, context);
    lock.lock();
    probes_[asked] = std::move(found);
  }
  return name + probes_[asked];
}

void CacheStore::add(Prefix prefix) {
  const Held held = shelve(std::move(prefix));
  if (options_.write_through) writer_.post([this, held] { write(*held); });
}

CacheStore::Held CacheStore::shelve(Prefix prefix) {
  std::list<Slot> dropped;  // Freed after the lock.
  const std::size_t bytes = prefix.bytes();
  const std::scoped_lock lock(mutex_);
  Shelf& shelf = shelves_.at(prefix.scope.tenant);
  outdate(shelf, prefix, dropped);
  Held held = std::make_shared<const Prefix>(std::move(prefix));
  // One that could never stay leaves first, and so pushes out no other.
  shelf.slots.insert(bytes > memory_share() ? shelf.slots.begin() : shelf.slots.end(),
                     {held, bytes});
  added_since_return_ += bytes;
  shrink(shelf, memory_share(), dropped);
  return held;
}

void CacheStore::outdate(Shelf& shelf, Prefix& later, std::list<Slot>& dropped) {
  const bool can_be_cut = later.can_be_cut();
  for (auto next = shelf.slots.begin(); next != shelf.slots.end();) {
    const auto slot = next++;
    const Prefix& earlier = *slot->prefix;
    if (earlier.scope != later.scope) continue;
    const bool is_same = earlier.tokens == later.tokens;
    const bool is_passed =
        !earlier.is_landmark && common_length(earlier.tokens, later.tokens) >= earlier.lasting;
    if (is_same) later.is_landmark |= earlier.is_landmark;
    if (is_same || (is_passed && can_be_cut && earlier.can_be_cut())) {
      dropped.splice(dropped.end(), shelf.slots, slot);
    } else if (is_passed && later.lasting > std::ssize(earlier.tokens) && !slot->is_outdated) {
      slot->is_outdated = true;
      shelf.slots.splice(shelf.slots.begin(), shelf.slots, slot);
    }
  }
}

void CacheStore::shrink(Shelf& shelf, std::size_t most_bytes, std::list<Slot>& dropped) {
  const std::size_t most_leaving =
      std::max(options_.memory_bytes / 2, kLeastLeavingBytes) / options_.tenants.size();
  for (std::size_t bytes = bytes_in(shelf.slots); bytes > most_bytes;) {
    const auto slot = shelf.slots.begin();
    bytes -= slot->bytes;
    const bool is_wanted = directory_ && !options_.write_through && !slot->is_outdated;
    if (is_wanted && (shelf.leaving.size() < kLeastLeavingStates ||
                      bytes_in(shelf.leaving) + slot->bytes <= most_leaving)) {
      writer_.post([this, &shelf, slot] { write_and_drop(shelf, slot); });
      shelf.leaving.splice(shelf.leaving.end(), shelf.slots, slot);
    } else {
      if (is_wanted) ++statistics_.failed_writes;  // The disk cannot keep up.
      dropped.splice(dropped.end(), shelf.slots, slot);
    }
  }
}

void CacheStore::wait_for_writes() {
  const auto written = std::make_shared<std::promise<void>>();
  const std::future<void> wait = written->get_future();
  after_writes([written] { written->set_value(); });
  wait.wait();
}

bool CacheStore::give_up_device_memory() {
  const auto is_on_device = [](const Slot& slot) {
    return slot.prefix->stream.model().backend() != Backend::cpu;
  };
  std::list<Slot> dropped;
  bool had_any = false;
  {
    const std::scoped_lock lock(mutex_);
    for (auto& [tenant, shelf] : shelves_) {
      had_any |= std::ranges::any_of(shelf.leaving, is_on_device);
      if (std::ranges::none_of(shelf.slots, is_on_device)) continue;
      had_any = true;
      shrink(shelf, bytes_in(shelf.slots) / 2, dropped);
    }
  }
  if (had_any && directory_) wait_for_writes();
  return had_any;
}

void CacheStore::write_and_drop(Shelf& shelf, std::list<Slot>::iterator slot) {
  std::unique_lock lock(mutex_);
  const Held prefix = slot->prefix;
  lock.unlock();
  write(*prefix);
  lock.lock();
  shelf.leaving.erase(slot);
  lock.unlock();
}

std::string CacheStore::write(const Prefix& prefix) {
  try {
    directory_->write(prefix);
    measure_directory();
    return {};
  } catch (const std::exception& error) {
    const std::scoped_lock lock(mutex_);
    ++statistics_.failed_writes;
    return error.what();
  }
}

void CacheStore::measure_directory() {
  const StateDirectory::Size size = directory_->trim();
  const std::scoped_lock lock(mutex_);
  statistics_.files = size.files;
  statistics_.disk_bytes = size.bytes;
}

Match CacheStore::find(const Scope& scope, const Stream& like, std::span<const Token> prompt) {
  return_memory();
  Match match;
  const auto consider = [&](const Slot& slot) {
    const Prefix& prefix = *slot.prefix;
    if (prefix.scope != scope) return;
    const Index common = common_length(prefix.tokens, prompt);
    if (common < prefix.lasting) match.parting = std::max(match.parting, common);
    if (common == 0 || common < match.length) return;
    // Of two that serve as well, the shorter, so that a long one is not kept for its start alone.
    const Index length = Match::length_for(prefix, prompt);
    if (length > match.length || (length > 0 && length == match.length &&
                                  prefix.tokens.size() < match.prefix->tokens.size())) {
      match.prefix = slot.prefix;
      match.length = length;
    }
  };
  std::unique_lock lock(mutex_);
  Shelf& shelf = shelves_.at(scope.tenant);
  std::ranges::for_each(shelf.slots, consider);
  std::ranges::for_each(shelf.leaving, consider);
  if (const auto used = std::ranges::find(shelf.slots, match.prefix, &Slot::prefix);
      used != shelf.slots.end()) {
    used->is_outdated = false;
    shelf.slots.splice(shelf.slots.end(), shelf.slots, used);
  }
  lock.unlock();

  Index failures = 0;
  std::optional<Prefix> loaded =
      directory_ ? directory_->read(scope, like, prompt, match.length, failures) : std::nullopt;
  if (loaded) {
    match.length = Match::length_for(*loaded, prompt);
    // What goes on from one that can be cut will stand for it in memory.
    match.prefix = loaded->can_be_cut() ? std::make_shared<const Prefix>(std::move(*loaded))
                                        : shelve(std::move(*loaded));
  }
  lock.lock();
  statistics_.failed_reads += failures;
  ++(loaded ? statistics_.disk_hits : match.prefix ? statistics_.memory_hits : statistics_.misses);
  return match;
}

/// States of all sizes come and go on several threads, and glibc would keep the holes resident.
void CacheStore::return_memory() {
  {
    const std::scoped_lock lock(mutex_);
    if (added_since_return_ < std::max(options_.memory_bytes / 16, kLeastBytesBetweenReturns))
      return;
    added_since_return_ = 0;
  }
#if defined(__GLIBC__)
  malloc_trim(0);
#endif
}

void CacheStore::save() {
  if (!directory_) return;
  std::vector<Held> prefixes;
  {
    const std::scoped_lock lock(mutex_);
    for (const auto& [tenant, shelf] : shelves_) {
      for (const Slot& slot : shelf.slots) {
        if (!slot.is_outdated) prefixes.push_back(slot.prefix);
      }
    }
  }
  const auto task = std::make_shared<std::packaged_task<std::string()>>([&] {
    std::string failure;
    for (const Held& prefix : prefixes) {
      if (std::string reason = write(*prefix); !reason.empty()) failure = std::move(reason);
    }
    return failure;
  });
  std::future<std::string> written = task->get_future();
  after_writes([task] { (*task)(); });
  const std::string failure = written.get();
  require(failure.empty(), "not every state could be saved: ", failure);
}

CacheStatistics CacheStore::statistics() const {
  const std::scoped_lock lock(mutex_);
  CacheStatistics statistics = statistics_;
  for (const auto& [tenant, shelf] : shelves_) {
    statistics.states += std::ssize(shelf.slots) + std::ssize(shelf.leaving);
    statistics.memory_bytes += bytes_in(shelf.slots) + bytes_in(shelf.leaving);
  }
  return statistics;
}

}  // namespace retain::detail
