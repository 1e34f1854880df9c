#include "model/mixers/retention_mixer.hpp"

#include "ops/retention/state.hpp"

namespace retain::detail {
namespace {

class RetentionMemory final : public MemoryOf<RetentionMemory, State> {
 public:
  explicit RetentionMemory(State state) : MemoryOf(std::move(state)) {}

  void undo(Index tokens) override { held_.undo(tokens); }
  void lend_undo(Index tokens, std::uint64_t) override {
    StateData& data = *StateData::of(&held_);
    if (tokens == 0) data.undo_log.reset();
    if (tokens > 0 && !data.undo_log) data.undo_log.emplace(*data.prepared, tokens);
  }
  void reset() override { held_.reset(); }
  void save(StateWriter& file, const std::string& prefix, std::uint64_t) const override {
    write_retention(file, prefix, held_);
  }
  void load(const StateReader& file, const std::string& prefix, std::uint64_t) override {
    read_retention(file, prefix, held_);
  }
};

class RetentionMixer final : public MixerOperator {
 public:
  RetentionMixer(const Spec& spec, Index chunk_offset)
      : op_(spec, {.chunk_offset = chunk_offset}) {}

  const Spec& spec() const override { return op_.spec(); }
  const char* memory_name() const override { return "retention"; }
  std::unique_ptr<MixerMemory> make_memory(Index undo, const std::optional<Reach>&) const override {
    return std::make_unique<RetentionMemory>(State(op_, {.undo = undo}));
  }
  void reserve(Device& device) const override { device.reserve(op_); }
  void run(Device& device, const Segments& segments, Index part, const MixerRows& rows,
           Form form) const override {
    device.run(op_, segments, part, rows, form);
  }
  const Retention* retention() const override { return &op_; }
  Index bytes_read(const std::optional<Reach>&, Index) const override {
    const Shape& shape = spec().shape;
    return shape.heads * shape.key_dim * shape.value_dim * Index{sizeof(float)};
  }

 private:
  Retention op_;
};

}  // namespace

std::shared_ptr<const MixerOperator> make_retention_mixer(const Spec& spec, Index chunk_offset) {
  return std::make_shared<RetentionMixer>(spec, chunk_offset);
}

void write_retention(StateWriter& file, const std::string& prefix, const State& state) {
  write_retention(file, prefix, spec_of(state), pending_tokens(state),
                  [&state] { return export_state(state); });
}

void read_retention(const StateReader& file, const std::string& prefix, State& state) {
  import_state(state, read_retention(file, prefix, spec_of(state)));
}

void write_retention(StateWriter& file, const std::string& prefix, const Spec& spec, Index pending,
                     std::function<StateContent()> content) {
  const Shape& shape = spec.shape;
  std::vector<TensorWriter::Entry> entries;
  entries.push_back({prefix + "retention.matrix", {shape.heads, shape.key_dim, shape.value_dim}});
  entries.push_back({prefix + "retention.keys", {shape.heads, pending, shape.key_dim}});
  entries.push_back({prefix + "retention.values", {shape.heads, pending, shape.value_dim}});
  const Index gate_dim = spec.gate_dim();
  if (gate_dim > 0)
    entries.push_back({prefix + "retention.gates", {shape.heads, pending, gate_dim}});
  file.add_later(std::move(entries), [get = std::move(content)](const StateWriter::Sink& sink) {
    const StateContent arrays = get();
    for (const auto* array : {&arrays.matrix, &arrays.keys, &arrays.values, &arrays.gates}) {
      sink(std::as_bytes(std::span(*array)));
    }
  });
}

StateContent read_retention(const StateReader& file, const std::string& prefix, const Spec& spec) {
  const Shape& shape = spec.shape;
  const std::string name = prefix + "retention.";
  StateContent content;
  content.matrix = file.get<float>(name + "matrix", {shape.heads, shape.key_dim, shape.value_dim});
  content.keys = file.get<float>(name + "keys", {shape.heads, -1, shape.key_dim});
  content.pending = std::ssize(content.keys) / (shape.heads * shape.key_dim);
  content.values =
      file.get<float>(name + "values", {shape.heads, content.pending, shape.value_dim});
  if (const Index gate_dim = spec.gate_dim(); gate_dim > 0) {
    content.gates = file.get<float>(name + "gates", {shape.heads, content.pending, gate_dim});
  }
  content.folded_position = file.number<std::uint64_t>("position") - content.pending;
  return content;
}

}  // namespace retain::detail
