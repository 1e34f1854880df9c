// Which tensors make up a saved state, and a saved stream.
#include "retain/state_file.hpp"

#include <algorithm>
#include <cmath>

#include "core/fail.hpp"
#include "ops/cache.hpp"
#include "ops/state.hpp"
#include "stream/fingerprint.hpp"
#include "stream/saved_masks.hpp"

namespace retain {
namespace detail {
namespace {

constexpr std::string_view kNotes = "notes.";
/// How far saved keys may stand from where this machine would have turned them.
constexpr double kMostTurnsApart = 1e-6;
constexpr std::uint64_t kMostTakenTokens = std::uint64_t{1} << 62;

const AttentionPlan& plan_of(const Cache& cache) { return *CacheData::of(cache).plan; }

StateOwner owner_of(const Cache& cache) {
  return {"operator", fingerprint_of(plan_of(cache).spec(), plan_of(cache).options)};
}
StateOwner owner_of(const State& state) { return {"operator", fingerprint_of(spec_of(state))}; }
StateOwner owner_of(const Stream& stream) {
  return {"model", fingerprint_of(stream.model()), tokenizer_fingerprint_of(stream.model())};
}

void write_retention(StateWriter& file, const std::string& prefix, const State& state) {
  const Shape& shape = spec_of(state).shape;
  const Index pending = pending_tokens(state);
  std::vector<TensorWriter::Entry> entries;
  entries.push_back({prefix + "retention.matrix", {shape.heads, shape.key_dim, shape.value_dim}});
  entries.push_back({prefix + "retention.keys", {shape.heads, pending, shape.key_dim}});
  entries.push_back({prefix + "retention.values", {shape.heads, pending, shape.value_dim}});
  file.add_later(std::move(entries), [&state](const StateWriter::Sink& sink) {
    const StateContent content = export_state(state);
    for (const std::vector<float>* array : {&content.matrix, &content.keys, &content.values}) {
      sink(std::as_bytes(std::span(*array)));
    }
  });
}

void read_retention(const StateReader& file, const std::string& prefix, State& state) {
  const Shape& shape = spec_of(state).shape;
  const std::string name = prefix + "retention.";
  StateContent content;
  content.matrix = file.get<float>(name + "matrix", {shape.heads, shape.key_dim, shape.value_dim});
  content.keys = file.get<float>(name + "keys", {shape.heads, -1, shape.key_dim});
  content.pending = std::ssize(content.keys) / (shape.heads * shape.key_dim);
  content.values =
      file.get<float>(name + "values", {shape.heads, content.pending, shape.value_dim});
  content.folded_position = file.number<std::uint64_t>("position") - content.pending;
  import_state(state, content);
}

void write_cache(StateWriter& file, const std::string& prefix, const Cache& cache) {
  const AttentionPlan& plan = plan_of(cache);
  const Shape& shape = plan.spec().shape;
  const Index tokens = held_tokens(cache);
  write_mask(file, prefix, CacheData::of(cache).reach);
  std::vector<TensorWriter::Entry> entries;
  entries.push_back({prefix + "cache.keys", {plan.cached_heads, tokens, shape.key_dim}});
  entries.push_back({prefix + "cache.values", {plan.cached_heads, tokens, shape.value_dim}});
  file.add_later(std::move(entries), [&cache](const StateWriter::Sink& sink) {
    const CacheContent content = export_cache(cache);
    sink(std::as_bytes(std::span(content.keys)));
    sink(std::as_bytes(std::span(content.values)));
  });
}

/// `taken` is how many tokens the cache has had, if that is known, as it must be with kept tokens.
void read_cache(const StateReader& file, const std::string& prefix, Cache& cache,
                std::optional<std::uint64_t> taken) {
  const AttentionPlan& plan = plan_of(cache);
  const Shape& shape = plan.spec().shape;
  const std::string name = prefix + "cache.";
  CacheContent content = {.position = file.number<std::uint64_t>("position")};
  const Reach& reach = CacheData::of(cache).reach;
  const Index visible = reach.visible(content.position);
  const Index tokens = taken ? static_cast<Index>(std::min<std::uint64_t>(*taken, visible)) : -1;
  content.keys = file.get<float>(name + "keys", {plan.cached_heads, tokens, shape.key_dim});
  content.tokens = std::ssize(content.keys) / (plan.cached_heads * shape.key_dim);
  require(content.tokens <= visible, file.file().at(name + "keys").label, " holds ", content.tokens,
          " tokens, but the mask shows only ", visible);
  content.values =
      file.get<float>(name + "values", {plan.cached_heads, content.tokens, shape.value_dim});
  if (reach.keep > 0) {
    require(*taken <= kMostTakenTokens, file.file().path.native(), " has had ", *taken,
            " tokens, but kept ones can be followed by at most 2^62");
    content.dropped = static_cast<Index>(*taken) - content.tokens;
  }
  import_cache(cache, content);
}

/// The name of a layer's θ.
std::string angles_name(const Model& model, Index layer) {
  return layer_prefix(layer) + (model.attention_options(layer) ? "cache.theta" : "retention.theta");
}

/// One row stands for all the heads if they agree.
void write_angles(StateWriter& file, const std::string& name, const Spec& spec) {
  const Index pairs = spec.shape.key_dim / 2;
  const bool heads_agree =
      std::equal(spec.theta.begin() + pairs, spec.theta.end(), spec.theta.begin());
  const Index rows = heads_agree ? 1 : spec.shape.heads;
  std::vector<std::uint64_t> units(rows * pairs);
  std::ranges::transform(std::span(spec.theta).first(units.size()), units.begin(), &Angle::units);
  file.add(name, {rows, pairs}, std::move(units));
}

/// The fingerprint sees only the leading bits of θ, but keys are turned by position × θ.
void require_same_angles(const StateReader& file, const std::string& name, const Spec& spec) {
  const Index pairs = spec.shape.key_dim / 2;
  const Index rows = file.file().at(name).size() == pairs ? 1 : spec.shape.heads;
  const std::vector<std::uint64_t> saved = file.get<std::uint64_t>(name, {rows, pairs});
  const auto position = file.number<std::uint64_t>("position");
  for (std::size_t i = 0; i < spec.theta.size(); ++i) {
    const auto units = static_cast<std::int64_t>(saved[i % saved.size()] - spec.theta[i].units);
    const double turns =
        std::abs(static_cast<double>(units)) * 0x1p-64 * static_cast<double>(position);
    require(turns <= kMostTurnsApart, file.file().path.native(),
            " was saved with slightly different angles, which are ", turns,
            " turns apart at its position, ", position, "; use those in its tensor ", name);
  }
}

/// The rows that the tokens from `position` on will read.
Dims dims_of(const RowHistory& history, std::uint64_t position) {
  return {static_cast<Index>(std::min<std::uint64_t>(position, history.lookback)), history.width};
}

void write_convolution(StateWriter& file, const std::string& prefix, const LayerState& layer) {
  const RowHistory& history = layer.history;
  if (history.width == 0) return;
  const std::uint64_t position = layer.position();
  const Dims dims = dims_of(history, position);
  std::vector<float> rows(element_count(dims));
  for (Index i = 0; i < dims[0]; ++i) {
    std::copy_n(history.row(position - dims[0] + i), history.width, &rows[i * history.width]);
  }
  file.add(prefix + "convolution", dims, std::move(rows));
}

void read_convolution(const StateReader& file, const std::string& prefix, LayerState& layer) {
  RowHistory& history = layer.history;
  if (history.width == 0) return;
  const std::uint64_t position = layer.position();
  const Dims dims = dims_of(history, position);
  const std::vector<float> rows = file.get<float>(prefix + "convolution", dims);
  for (Index i = 0; i < dims[0]; ++i) {
    std::copy_n(&rows[i * history.width], history.width, history.row(position - dims[0] + i));
  }
}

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
  if (plan_of(cache).options.keep > 0) file.add_number("cache.start", CacheData::of(cache).start);
  write_angles(file, "cache.theta", plan_of(cache).spec());
  write_cache(file, "", cache);
  return file;
}

StateWriter writer_for(const Stream& stream, const StreamExtras& extras) {
  StreamData& data = StreamData::of(stream);
  StateWriter file(owner_of(stream));
  file.add_number("position", stream.position());
  const Model& model = data.model;
  for (Index i = 0; i < model.info().layers; ++i) {
    const LayerState& layer = data.layers[i];
    if (i == 0 || model.spec(i).theta != model.spec(i - 1).theta ||
        model.spec(i).shape.heads != model.spec(i - 1).shape.heads) {
      write_angles(file, angles_name(model, i), model.spec(i));
    }
    if (const Cache* cache = std::get_if<Cache>(&layer.memory)) {
      write_cache(file, layer_prefix(i), *cache);
    } else {
      write_retention(file, layer_prefix(i), std::get<State>(layer.memory));
    }
    write_convolution(file, layer_prefix(i), layer);
  }
  const std::span<const float> hidden = data.last_hidden();
  file.add("hidden", {std::ssize(hidden)}, std::vector(hidden.begin(), hidden.end()));
  write_extras(file, extras);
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
  require_same_angles(file, "cache.theta", plan_of(cache).spec());
  std::optional<std::uint64_t> taken;
  if (plan_of(cache).options.keep > 0) {
    // Positions wrap, and so may this.
    taken = file.number<std::uint64_t>("position") - file.number<std::uint64_t>("cache.start");
  }
  read_cache(file, "", cache, taken);
}

StreamExtras read_into(const StateReader& file, Stream& stream, const StateOrigin& origin = {}) {
  file.require_owner(owner_of(stream));
  StreamData& data = StreamData::of(stream);
  const auto position = file.number<std::uint64_t>("position");
  StreamData loaded = with_saved_masks(file, data);
  const Model& model = loaded.model;
  loaded.make_room(position);
  Index with_angles = 0;
  for (Index i = 0; i < model.info().layers; ++i) {
    LayerState& layer = loaded.layers[i];
    if (file.file().find(angles_name(model, i)) != nullptr) with_angles = i;
    require_same_angles(file, angles_name(model, with_angles), model.spec(i));
    if (Cache* cache = std::get_if<Cache>(&layer.memory)) {
      read_cache(file, layer_prefix(i), *cache, position);
    } else {
      read_retention(file, layer_prefix(i), std::get<State>(layer.memory));
    }
    read_convolution(file, layer_prefix(i), layer);
  }
  std::ranges::copy(file.get<float>("hidden", {data.model.info().width}),
                    loaded.last_hidden().begin());
  StreamExtras extras = read_extras(file);
  loaded.origin = origin;
  data = std::move(loaded);
  return extras;
}

}  // namespace

std::string layer_prefix(Index layer) { return concat("layers.", layer, "."); }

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

void save_state(const Stream& stream, const std::filesystem::path& path,
                const StreamExtras& extras) {
  detail::writer_for(stream, extras).save(path, detail::StreamData::of(stream).origin);
}

std::vector<std::byte> save_state(const Stream& stream, const StreamExtras& extras) {
  return detail::writer_for(stream, extras).bytes();
}

StreamExtras load_state(Stream& stream, const std::filesystem::path& path) {
  const detail::StateReader file(path);
  return detail::read_into(file, stream, {path, file.file().whole.bytes});
}

StreamExtras load_state(Stream& stream, std::span<const std::byte> bytes) {
  return detail::read_into(detail::StateReader(bytes), stream);
}

}  // namespace retain
