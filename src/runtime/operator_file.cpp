// Saves and loads the State or the Cache of a lone operator.
#include "model/mixers/attention_mixer.hpp"
#include "model/mixers/retention_mixer.hpp"
#include "ops/attention/cache.hpp"
#include "ops/retention/state.hpp"
#include "retain/state_file.hpp"
#include "runtime/fingerprint.hpp"
#include "runtime/saved_angles.hpp"

namespace retain {
namespace detail {
namespace {

const PreparedAttention& prepared_of(const Cache& cache) { return *CacheData::of(cache).prepared; }

StateOwner owner_of(const Cache& cache) {
  return {"operator", fingerprint_of(prepared_of(cache).spec(), prepared_of(cache).options)};
}
StateOwner owner_of(const State& state) { return {"operator", fingerprint_of(spec_of(state))}; }

StateWriter writer_for(const State& state) {
  StateWriter file(owner_of(state));
  file.add_number("position", state.position());
  write_angles(file, "retention.theta", spec_of(state));
  write_retention(file, "", state);
  return file;
}

StateWriter writer_for(const Cache& cache) {
  StateWriter file(owner_of(cache));
  file.add_number("position", cache.position());
  if (prepared_of(cache).options.keep > 0)
    file.add_number("cache.start", CacheData::of(cache).start);
  write_angles(file, "cache.theta", prepared_of(cache).spec());
  write_cache(file, "", cache);
  return file;
}

void read_into(const StateReader& file, State& state) {
  file.require_owner(owner_of(state));
  require_same_angles(file, "retention.theta", spec_of(state));
  read_retention(file, "", state);
}

void read_into(const StateReader& file, Cache& cache) {
  file.require_owner(owner_of(cache));
  require_same_mask(file, "", CacheData::of(cache).reach);
  require_same_angles(file, "cache.theta", prepared_of(cache).spec());
  std::optional<std::uint64_t> taken;
  if (prepared_of(cache).options.keep > 0) {
    // Positions wrap, and so may this.
    taken = file.number<std::uint64_t>("position") - file.number<std::uint64_t>("cache.start");
  }
  read_cache(file, "", cache, taken);
}

}  // namespace
}  // namespace detail

void save_state(const State& state, const std::filesystem::path& path) {
  detail::writer_for(state).save(path);
}

std::vector<std::byte> save_state(const State& state) { return detail::writer_for(state).bytes(); }

void load_state(State& state, const std::filesystem::path& path) {
  detail::read_into(detail::StateReader(path), state);
}

void load_state(State& state, std::span<const std::byte> bytes) {
  detail::read_into(detail::StateReader(bytes), state);
}

void save_state(const Cache& cache, const std::filesystem::path& path) {
  detail::writer_for(cache).save(path);
}

std::vector<std::byte> save_state(const Cache& cache) { return detail::writer_for(cache).bytes(); }

void load_state(Cache& cache, const std::filesystem::path& path) {
  detail::read_into(detail::StateReader(path), cache);
}

void load_state(Cache& cache, std::span<const std::byte> bytes) {
  detail::read_into(detail::StateReader(bytes), cache);
}

}  // namespace retain
