// Saves and loads a stream together with its sampler and notes.
#include "generate/saved_extras.hpp"

#include <algorithm>

#include "runtime/stream_file.hpp"

namespace retain {
namespace detail {
namespace {

constexpr std::string_view kNotes = "notes.";

/// Calls `visit(name, number)` on each number that a sampler is saved with.
template <class Options, class Draws, class Visit>
void for_each_number(Options& options, Draws& draws, const Visit& visit) {
  visit("sampler.repetition_penalty", options.repetition_penalty);
  visit("sampler.repetition_window", options.repetition_window);
  visit("sampler.temperature", options.temperature);
  visit("sampler.top_k", options.top_k);
  visit("sampler.top_p", options.top_p);
  visit("sampler.min_p", options.min_p);
  visit("sampler.seed", options.seed);
  visit("sampler.draws", draws);
}

void write_extras(StateWriter& file, const StreamExtras& extras) {
  if (extras.sampler) {
    const SamplerState& state = extras.sampler->state();
    for_each_number(extras.sampler->options(), state.draws,
                    [&](const char* name, auto number) { file.add_number(name, number); });
    file.add("sampler.recent", {std::ssize(state.recent)}, state.recent);
  } else if (!extras.recent.empty()) {
    file.add("recent", {std::ssize(extras.recent)}, extras.recent);
  }
  for (const auto& [name, bytes] : extras.notes) {
    require(std::ranges::all_of(name, [](char c) { return c >= ' ' && c <= '~'; }),
            "the name of a note must be printable ASCII");
    file.add(concat(kNotes, name), {std::ssize(bytes)}, std::vector(bytes.begin(), bytes.end()));
  }
}

Sampler read_sampler(const StateReader& file) {
  SamplerOptions options;
  SamplerState state = {.recent = file.get<Token>("sampler.recent", {-1})};
  for_each_number(options, state.draws,
                  [&]<class T>(const char* name, T& number) { number = file.number<T>(name); });
  try {
    return Sampler(options, state);
  } catch (const Error& error) {
    fail(file.file().path.native(), ": ", error.what());
  }
}

/// Calls `use` with the stream's file. Saves may overlap, so guesses are taken back in a copy.
template <class Use>
auto with_file_of(const Stream& stream, const StreamExtras& extras, const Use& use) {
  std::optional<StreamData> settled;
  if (StreamData::of(stream).ahead > 0) settled.emplace(StreamData::of(stream)).drop_guesses();
  StateWriter file = write_stream(settled ? *settled : StreamData::of(stream));
  write_extras(file, extras);
  return use(file);
}

StreamExtras read_into(const StateReader& file, Stream& stream, const StateOrigin& origin = {}) {
  StreamData& data = StreamData::of(stream);
  StreamData loaded = read_stream(file, data);
  StreamExtras extras = read_extras(file);
  loaded.origin = origin;
  data = std::move(loaded);
  return extras;
}

}  // namespace

StreamExtras read_extras(const StateReader& file) {
  StreamExtras extras;
  if (file.file().find("sampler.recent") != nullptr) extras.sampler = read_sampler(file);
  if (file.file().find("recent") != nullptr) extras.recent = file.get<Token>("recent", {-1});
  for (const auto& [name, tensor] : file.file().tensors) {
    if (name.starts_with(kNotes)) extras.notes[name.substr(kNotes.size())] = tensor.bytes;
  }
  file.file().whole.require_unchanged();
  return extras;
}

}  // namespace detail

void save_state(const Stream& stream, const std::filesystem::path& path,
                const StreamExtras& extras) {
  detail::with_file_of(stream, extras, [&](detail::StateWriter& file) {
    file.save(path, detail::StreamData::of(stream).origin);
  });
}

std::vector<std::byte> save_state(const Stream& stream, const StreamExtras& extras) {
  return detail::with_file_of(stream, extras,
                              [](detail::StateWriter& file) { return file.bytes(); });
}

StreamExtras load_state(Stream& stream, const std::filesystem::path& path) {
  const detail::StateReader file(path);
  return detail::read_into(file, stream, {path, file.file().whole.bytes});
}

StreamExtras load_state(Stream& stream, std::span<const std::byte> bytes) {
  return detail::read_into(detail::StateReader(bytes), stream);
}

}  // namespace retain
