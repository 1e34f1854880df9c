#include "model/mixers/attention_mixer.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "base/names.hpp"

namespace retain::detail {
namespace {

constexpr std::uint64_t kMostTakenTokens = std::uint64_t{1} << 62;

class AttentionMemory final : public MemoryOf<AttentionMemory, Cache> {
 public:
  explicit AttentionMemory(Cache cache) : MemoryOf(std::move(cache)) {}

  void reserve(Index tokens) override { held_.reserve(tokens); }
  void match_size(const MixerMemory& other) override { detail::match_size(held_, held_in(other)); }
  void copy_start(const MixerMemory& other, Index tokens) override {
    copy_first_tokens(held_, held_in(other), tokens);
  }
  void undo(Index tokens) override { held_.undo(tokens); }
  void lend_undo(Index tokens, std::uint64_t) override {
    CacheData& data = *CacheData::of(&held_);
    data.most_undoable = std::max(data.most_undoable, tokens);  // Its ring has a tile to spare.
  }
  void reset() override { held_.reset(); }
  void save(StateWriter& file, const std::string& prefix, std::uint64_t) const override {
    write_cache(file, prefix, held_);
  }
  void load(const StateReader& file, const std::string& prefix, std::uint64_t position) override {
    read_cache(file, prefix, held_, position);
  }
};

class AttentionMixer final : public MixerOperator {
 public:
  AttentionMixer(const Spec& spec, const AttentionOptions& options, bool is_narrow)
      : op_(spec, options), is_narrow_(is_narrow) {}

  const Spec& spec() const override { return op_.spec(); }
  const char* memory_name() const override { return "cache"; }
  std::unique_ptr<MixerMemory> make_memory(Index undo,
                                           const std::optional<Reach>& reach) const override {
    return std::make_unique<AttentionMemory>(
        CacheData::make(op_, reach.value_or(Reach::of(op_.options())), undo,
                        is_narrow_ ? narrow_attention_kernels : nullptr));
  }
  void reserve(Device& device) const override { device.reserve(op_); }
  void run(Device& device, const Segments& segments, Index part, const MixerRows& rows,
           Form) const override {
    device.run(op_, segments, part, rows);
  }
  const Attention* attention() const override { return &op_; }
  Index bytes_read(const std::optional<Reach>& given, Index tokens) const override {
    const Reach reach = given.value_or(Reach::of(op_.options()));
    const Index seen = reach.mask == Mask::causal   ? tokens
                       : reach.mask == Mask::window ? reach.keep + reach.block
                                                    : reach.block * 3 / 2;
    return std::min(tokens, seen) * bytes_per_token();
  }
  Index bytes_per_token() const override { return detail::bytes_per_token(op_, is_narrow_); }
  bool grows() const override { return op_.options().mask == Mask::causal; }
  bool is_narrow() const override { return is_narrow_; }

 private:
  Attention op_;
  bool is_narrow_;
};

void write_mask(StateWriter& file, const std::string& prefix, const Reach& reach) {
  file.add_number(prefix + "cache.mask", static_cast<Index>(reach.mask));
  file.add_number(prefix + "cache.block", reach.block);
  if (reach.keep == 0) return;
  file.require_version(2);
  file.add_number(prefix + "cache.keep", reach.keep);
}

}  // namespace

std::shared_ptr<const MixerOperator> make_attention_mixer(const Spec& spec,
                                                          const AttentionOptions& options,
                                                          const cpu::Weights& key_weights) {
  return std::make_shared<AttentionMixer>(spec, options,
                                          key_weights.packing != cpu::Packing::dense);
}

void write_cache(StateWriter& file, const std::string& prefix, const Cache& cache) {
  const CacheData& data = CacheData::of(cache);
  write_cache(file, prefix, data.prepared->spec(), data.reach, held_tokens(cache),
              [&cache] { return export_cache(cache); });
}

void read_cache(const StateReader& file, const std::string& prefix, Cache& cache,
                std::optional<std::uint64_t> taken) {
  const CacheData& data = CacheData::of(cache);
  import_cache(cache, read_cache(file, prefix, data.prepared->spec(), data.reach, taken));
}

void write_cache(StateWriter& file, const std::string& prefix, const Spec& spec, const Reach& reach,
                 Index tokens, std::function<CacheContent()> content) {
  const Shape& shape = spec.shape;
  const Index heads = count_cached_heads(spec);
  write_mask(file, prefix, reach);
  std::vector<TensorWriter::Entry> entries;
  entries.push_back({prefix + "cache.keys", {heads, tokens, shape.key_dim}});
  entries.push_back({prefix + "cache.values", {heads, tokens, shape.value_dim}});
  file.add_later(std::move(entries), [get = std::move(content)](const StateWriter::Sink& sink) {
    const CacheContent arrays = get();
    sink(std::as_bytes(std::span(arrays.keys)));
    sink(std::as_bytes(std::span(arrays.values)));
  });
}

CacheContent read_cache(const StateReader& file, const std::string& prefix, const Spec& spec,
                        const Reach& reach, std::optional<std::uint64_t> taken) {
  const Shape& shape = spec.shape;
  const Index heads = count_cached_heads(spec);
  const std::string name = prefix + "cache.";
  CacheContent content = {.position = file.number<std::uint64_t>("position")};
  const Index visible = reach.visible(content.position);
  const Index tokens = taken ? static_cast<Index>(std::min<std::uint64_t>(*taken, visible)) : -1;
  content.keys = file.get<float>(name + "keys", {heads, tokens, shape.key_dim});
  content.tokens = std::ssize(content.keys) / (heads * shape.key_dim);
  require(content.tokens <= visible, file.file().at(name + "keys").label, " holds ", content.tokens,
          " tokens, but the mask shows only ", visible);
  content.values = file.get<float>(name + "values", {heads, content.tokens, shape.value_dim});
  if (reach.keep > 0) {
    require(*taken <= kMostTakenTokens, file.file().path.native(), " has had ", *taken,
            " tokens, but kept ones can be followed by at most 2^62");
    content.dropped = static_cast<Index>(*taken) - content.tokens;
  }
  return content;
}

AttentionOptions read_mask(const StateReader& file, const std::string& prefix) {
  const std::string name = prefix + "cache.mask";
  const auto mask = file.number<Index>(name);
  require(mask >= 0 && mask < std::ssize(kMasks), file.file().at(name).label, " is ", mask,
          ", which is no mask that this release knows");
  AttentionOptions options = {static_cast<Mask>(mask), file.number<Index>(prefix + "cache.block")};
  const std::string keep = prefix + "cache.keep";
  if (file.file().find(keep) != nullptr) options.keep = file.number<Index>(keep);
  try {
    validate(options, 1);
  } catch (const Error& error) {
    fail(file.file().at(name).label, ": ", error.what());
  }
  return options;
}

void require_same_mask(const StateReader& file, const std::string& prefix, const Reach& own) {
  const AttentionOptions saved = read_mask(file, prefix);
  require(Reach::of(saved) == own, file.file().path.native(), " was saved with ",
          describe_mask(saved), ", and cannot go on with ", describe_mask(own.options()));
}

}  // namespace retain::detail
