// Specs, and the two operators on the CPU.
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/vector.h>

#include <algorithm>

#include "native.hpp"
#include "ops/attention/cache.hpp"
#include "ops/spec.hpp"
#include "retain/attention.hpp"
#include "retain/state_file.hpp"

namespace retain::python {
namespace {

using Units = std::vector<std::uint64_t>;

void bind_spec(nb::module_& module) {
  nb::enum_<PairLayout>(module, "PairLayout")
      .value("interleaved", PairLayout::interleaved)
      .value("half", PairLayout::half);

  nb::enum_<Gate>(module, "Gate")
      .value("none", Gate::none)
      .value("head", Gate::head)
      .value("channel", Gate::channel);

  nb::class_<Shape>(module, "Shape")
      .def("__init__",
           [](Shape* self, Index heads, Index key_dim, Index value_dim, Index kv_heads,
              Index rotary_dim, Index qk_heads) {
             const Shape given = {heads, key_dim, value_dim, kv_heads, rotary_dim, qk_heads};
             new (self) Shape(detail::resolve(given));
           })
      .def_ro("heads", &Shape::heads)
      .def_ro("key_dim", &Shape::key_dim)
      .def_ro("value_dim", &Shape::value_dim)
      .def_ro("kv_heads", &Shape::kv_heads)
      .def_prop_ro("qk_heads", &Shape::query_heads)
      .def_prop_ro("key_heads", &Shape::key_heads)
      .def_ro("rotary_dim", &Shape::rotary_dim);

  nb::class_<Spec>(module, "Spec")
      .def("__init__",
           [](Spec* self, const Shape& shape, const Units& theta, std::vector<double> log_decay,
              PairLayout layout, std::optional<double> scale, Gate gate, bool delta_rule) {
             Spec spec = {shape, {}, std::move(log_decay), layout, scale, gate, delta_rule};
             for (const std::uint64_t units : theta) spec.theta.push_back({units});
             new (self) Spec(detail::resolve(spec));
           })
      .def_static("xpos_retention", &Spec::xpos_retention)
      .def_static("xpos", &Spec::xpos)
      .def_ro("shape", &Spec::shape)
      .def_prop_ro("theta",
                   [](const Spec& spec) {
                     Units units;
                     for (const Angle angle : spec.theta) units.push_back(angle.units);
                     return units;
                   })
      .def_ro("log_decay", &Spec::log_decay)
      .def_ro("layout", &Spec::layout)
      .def_ro("scale", &Spec::scale)
      .def_ro("gate", &Spec::gate)
      .def_ro("delta_rule", &Spec::delta_rule)
      .def("equals", [](const Spec& a, const Spec& b) { return a == b; });

  module.def("angle_units", [](double radians) { return Angle::from_radians(radians).units; });
}

/// What a State and a Cache have in common.
template <class Memory>
auto bind_memory(nb::module_& module, const char* name) {
  using Self = Exclusive<Memory>;
  return nb::class_<Self>(module, name)
      .def("copy",
           [](Self& self) {
             return Self{self.get(), self.name};
           })
      .def("position", [](Self& self) { return self.get().position(); })
      .def("bytes", [](Self& self) { return self.get().bytes(); })
      .def("undoable", [](Self& self) { return self.get().undoable(); })
      .def("undo", [](Self& self, Index tokens) { self.get().undo(tokens); })
      .def("reset", [](Self& self, std::uint64_t position) { self.get().reset(position); });
}

template <class Memory>
auto bind_saving(nb::class_<Exclusive<Memory>> type) {
  using Self = Exclusive<Memory>;
  const auto load = [](Self& self, const auto& source) {
    without_gil(self, [&](Memory& memory) { load_state(memory, source); });
  };
  return type
      .def("save",
           [](Self& self) {
             return to_bytes(without_gil(self, [](Memory& memory) { return save_state(memory); }));
           })
      .def("save_file",
           [](Self& self, const Path& path) {
             without_gil(self, [&](Memory& memory) { save_state(memory, path); });
           })
      .def("load", [=](Self& self, const nb::bytes& bytes) { load(self, span_of(bytes)); })
      .def("load_file", [=](Self& self, const Path& path) { load(self, path); });
}

/// One item for each stream, with the first `lengths[i]` of its tokens.
template <class Item, class Memory>
std::vector<Item> make_batch(Claim& claim, const std::vector<Exclusive<Memory>*>& memories,
                             const std::vector<Index>& lengths, const Input& q, const Input& k,
                             const Input& v, const Output& out) {
  std::vector<Item> batch;
  for (Index i = 0; i < std::ssize(memories); ++i) {
    const auto part = [&](const auto& array) { return view_of(array, i).slice(0, lengths.at(i)); };
    batch.push_back({&claim.add(*memories[i]), part(q), part(k), part(v), part(out)});
  }
  return batch;
}

void bind_retention(nb::module_& module) {
  using Self = Exclusive<State>;
  nb::enum_<Form>(module, "Form")
      .value("chunkwise", Form::chunkwise)
      .value("parallel", Form::parallel)
      .value("recurrent", Form::recurrent);

  bind_saving(bind_memory<State>(module, "State"))
      .def("__init__",
           [](Self* self, const Retention& op, std::uint64_t position, Index undo) {
             new (self) Self{State(op, {.position = position, .undo = undo}), "state"};
           })
      .def("read_matrix",
           [](Self& self, const MutableFloats& to) {
             const std::vector<float> matrix = self.get().matrix();
             require(matrix.size() == to.size(), "there is no room for the matrix");
             std::ranges::copy(matrix, to.data());
           })
      .def("assign", [](Self& self, const Floats& matrix, std::uint64_t position) {
        self.get().assign(span_of(matrix), position);
      });

  nb::class_<Retention>(module, "Retention")
      .def(nb::init<const Spec&>())
      .def("run",
           [](const Retention& op, const std::vector<Self*>& states,
              const std::vector<Index>& lengths, const Input& q, const Input& k, const Input& v,
              const Output& out, Form form, const std::vector<Input>& gates) {
             Claim claim;
             auto batch = make_batch<RetentionItem>(claim, states, lengths, q, k, v, out);
             for (Index i = 0; i < std::ssize(batch); ++i) {
               batch[i].gates = gates_of(op.spec(), gates, i).slice(0, lengths[i]);
             }
             const nb::gil_scoped_release released;
             op.run(thread_context(), batch, form);
           });
}

/// By half at least, so that decoding does not copy the cache at every token.
void grow(Cache& causal, Index tokens) {
  const detail::CacheData& data = detail::CacheData::of(causal);
  if (data.tokens + tokens <= data.capacity) return;
  causal.reserve(data.tokens + std::max(tokens, data.tokens / 2));
}

void bind_attention(nb::module_& module) {
  using Self = Exclusive<Cache>;
  nb::enum_<Mask>(module, "Mask")
      .value("causal", Mask::causal)
      .value("window", Mask::window)
      .value("blockwise", Mask::blockwise);

  bind_saving(bind_memory<Cache>(module, "Cache"))
      .def("__init__",
           [](Self* self, const Attention& op, std::uint64_t position, Index undo, Index capacity) {
             new (self) Self{Cache(op, {.position = position, .capacity = capacity, .undo = undo}),
                             "cache"};
           });

  nb::class_<Attention>(module, "Attention")
      .def("__init__",
           [](Attention* self, const Spec& spec, Mask mask, Index block, std::vector<double> slopes,
              Index keep) {
             new (self) Attention(
                 spec,
                 {.mask = mask, .block = block, .alibi_slopes = std::move(slopes), .keep = keep});
           })
      .def("run", [](const Attention& op, const std::vector<Self*>& caches,
                     const std::vector<Index>& lengths, const Input& q, const Input& k,
                     const Input& v, const Output& out) {
        Claim claim;
        const auto batch = make_batch<AttentionItem>(claim, caches, lengths, q, k, v, out);
        const nb::gil_scoped_release released;
        for (const AttentionItem& item : batch) {
          if (op.options().mask == Mask::causal) grow(*item.cache, item.q.extents.tokens);
        }
        op.run(thread_context(), batch);
      });

  nb::class_<AttentionOptions>(module, "AttentionOptions")
      .def_ro("mask", &AttentionOptions::mask)
      .def_ro("block", &AttentionOptions::block)
      .def_ro("alibi_slopes", &AttentionOptions::alibi_slopes);

  module.def("alibi_slopes", &alibi_slopes);
}

}  // namespace

void bind_operators(nb::module_& module) {
  nb::enum_<DType>(module, "DType")
      .value("float32", DType::f32)
      .value("bfloat16", DType::bf16)
      .value("float16", DType::f16);
  bind_spec(module);
  bind_retention(module);
  bind_attention(module);
}

}  // namespace retain::python
