#include "bindings/c/model/handles.hpp"
#include "generate/notes.hpp"
#include "ops/attention/cache.hpp"
#include "retain/state_file.hpp"

namespace retain::c {
namespace {

/// Through a copy, so that what lies in the caller's memory stays there.
template <class Source>
void load(retain_state& state, const Source& source) {
  const auto load_into = [&](auto& memory) {
    auto trial = memory;
    load_state(trial, source);
    if constexpr (std::is_same_v<decltype(trial), Cache>) {
      const Index needed = detail::CacheData::of(&trial)->capacity;
      require(needed <= state.token_limit, "it holds ", needed,
              " tokens, but the token_limit of state is ", state.token_limit);
    }
    memory = trial;
  };
  std::visit(load_into, state.memory);
}

template <class Source>
void load(retain_stream& stream, retain_sampler* sampler, const Source& source) {
  Stream trial = stream.stream;
  StreamExtras extras = load_state(trial, source);
  std::optional<Sampler> resumed;
  if (sampler != nullptr && extras.sampler) {
    resumed = prepared(*extras.sampler, sampler->vocabulary);
  } else if (sampler != nullptr && !extras.recent.empty()) {
    const SamplerState state = {sampler->sampler.state().draws, extras.recent};
    resumed = prepared(Sampler(sampler->sampler.options(), state), sampler->vocabulary);
  }
  if (sampler != nullptr) extras = {.notes = std::move(extras.notes)};
  const bool has_any = extras.sampler || !extras.notes.empty() || !extras.recent.empty();
  auto loaded = has_any ? std::make_shared<const StreamExtras>(std::move(extras)) : nullptr;
  if (stream.is_placed) {
    assign(stream, trial);
  } else {
    stream.stream = std::move(trial);
  }
  if (resumed) sampler->sampler = std::move(*resumed);
  stream.loaded = std::move(loaded);
  stream.has_moved = false;
}

template <class AnySampler>
AnySampler* optional_handle(AnySampler* sampler) {
  return sampler != nullptr ? &handle(sampler, "sampler") : nullptr;
}

StreamExtras extras_of(const retain_stream& stream, const retain_sampler* sampler) {
  StreamExtras extras = stream.loaded ? *stream.loaded : StreamExtras();
  if (stream.has_moved) {
    extras = {.notes = std::move(extras.notes)};
    detail::drop_notes_on_position(extras.notes);
  }
  if (optional_handle(sampler) != nullptr) extras.sampler = sampler->sampler;
  return extras;
}

}  // namespace
}  // namespace retain::c

using namespace retain::c;

retain_status retain_state_save(const retain_state* state, const char* path) {
  return guard(__func__, [&] {
    const auto save = [&](const auto& memory) {
      with_path(path, [&](const auto& target) { retain::save_state(memory, target); });
    };
    std::visit(save, handle(state, "state").memory);
  });
}

retain_status retain_state_save_buffer(const retain_state* state, void* bytes, size_t capacity,
                                       size_t* size) {
  return guard(__func__, [&] {
    const auto save = [](const auto& memory) { return retain::save_state(memory); };
    fill_bytes(std::visit(save, handle(state, "state").memory), bytes, capacity, size);
  });
}

retain_status retain_state_load(retain_state* state, const char* path) {
  return guard(__func__, [&] {
    retain_state& target = handle(state, "state");
    with_path(path, [&](const auto& source) { load(target, source); });
  });
}

retain_status retain_state_load_buffer(retain_state* state, const void* bytes, size_t size) {
  return guard(__func__, [&] {
    retain_state& target = handle(state, "state");
    with_bytes(bytes, size, [&](auto source) { load(target, source); });
  });
}

retain_status retain_stream_save(const retain_stream* stream, const retain_sampler* sampler,
                                 const char* path) {
  return guard(__func__, [&] {
    const retain::Stream& ours = handle(stream, "stream").stream;
    const retain::StreamExtras extras = extras_of(*stream, sampler);
    with_path(path, [&](const auto& target) { retain::save_state(ours, target, extras); });
  });
}

retain_status retain_stream_save_buffer(const retain_stream* stream, const retain_sampler* sampler,
                                        void* bytes, size_t capacity, size_t* size) {
  return guard(__func__, [&] {
    const retain::Stream& ours = handle(stream, "stream").stream;
    fill_bytes(retain::save_state(ours, extras_of(*stream, sampler)), bytes, capacity, size);
  });
}

retain_status retain_stream_load(retain_stream* stream, retain_sampler* sampler, const char* path) {
  return guard(__func__, [&] {
    retain_stream& target = handle(stream, "stream");
    retain_sampler* companion = optional_handle(sampler);
    with_path(path, [&](const auto& source) { load(target, companion, source); });
  });
}

retain_status retain_stream_load_buffer(retain_stream* stream, retain_sampler* sampler,
                                        const void* bytes, size_t size) {
  return guard(__func__, [&] {
    retain_stream& target = handle(stream, "stream");
    retain_sampler* companion = optional_handle(sampler);
    with_bytes(bytes, size, [&](auto source) { load(target, companion, source); });
  });
}
