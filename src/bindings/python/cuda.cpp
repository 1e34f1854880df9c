// The operators on a GPU. retain/_cuda.py lets one thread at a time reach a device's context.
#include "retain/cuda.hpp"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/vector.h>

#include <bit>

#include "native.hpp"
#include "ops/attention/cache.hpp"

namespace retain::python {
namespace {

using Integers = std::optional<nb::ndarray<const std::int32_t, nb::c_contig, nb::device::cuda>>;

cuda::Batch make_batch(const Integers& slots, const Integers& lengths, const Input& q,
                       const Input& k, const Input& v, const Output& out) {
  return {.q = view_of(q, 0),
          .k = view_of(k, 0),
          .v = view_of(v, 0),
          .out = view_of(out, 0),
          .streams = static_cast<Index>(q.shape(0)),
          .strides = {q.stride(0), k.stride(0), v.stride(0), out.stride(0)},
          .slots = slots ? slots->data() : nullptr,
          .lengths = lengths ? lengths->data() : nullptr};
}

cuda::Batch with_gates(cuda::Batch batch, const Spec& spec, const std::vector<Input>& gates) {
  batch.gates = gates_of(spec, gates, 0);
  if (spec.gate != Gate::none) batch.strides.g = gates.front().stride(0);
  if (spec.delta_rule) batch.strides.beta = gates.back().stride(0);
  return batch;
}

/// What a State and a Cache have in common.
template <class Memory, class OnCpu>
auto bind_slots(nb::module_& module, const char* name) {
  return nb::class_<Memory>(module, name)
      .def("bytes", &Memory::bytes)
      .def("position", &Memory::position, Released())
      .def("reset", &Memory::reset, Released())
      .def("upload",
           [](Memory& self, cuda::Context& context, Index slot, Exclusive<OnCpu>& from) {
             without_gil(from, [&](const OnCpu& source) { self.upload(context, source, slot); });
           })
      .def("download",
           [](const Memory& self, cuda::Context& context, Index slot, Exclusive<OnCpu>& to) {
             without_gil(to, [&](OnCpu& target) { self.download(context, target, slot); });
           });
}

void bind_device_retention(nb::module_& module) {
  nb::class_<cuda::Retention>(module, "CudaRetention")
      .def(nb::init<cuda::Context&, const Retention&>(), Released())
      .def("run",
           [](const cuda::Retention& op, cuda::Context& context, cuda::State& state,
              const Integers& slots, const Integers& lengths, const Input& q, const Input& k,
              const Input& v, const Output& out, Form form, const std::vector<Input>& gates) {
             const nb::gil_scoped_release released;
             const cuda::Batch batch = make_batch(slots, lengths, q, k, v, out);
             op.run(context, state, with_gates(batch, op.spec(), gates), form);
           })
      .def("run_from_empty",
           [](const cuda::Retention& op, cuda::Context& context, const Integers& lengths,
              const Input& q, const Input& k, const Input& v, const Output& out, Form form,
              const std::vector<Input>& gates) {
             const nb::gil_scoped_release released;
             const cuda::Batch batch = make_batch({}, lengths, q, k, v, out);
             op.run(context, with_gates(batch, op.spec(), gates), form);
           });

  bind_slots<cuda::State, State>(module, "CudaState")
      .def(
          "__init__",
          [](cuda::State* self, cuda::Context& context, const cuda::Retention& op, Index slots,
             std::uint64_t position) {
            new (self) cuda::State(context, op, {slots, position});
          },
          Released());
}

void bind_device_attention(nb::module_& module) {
  nb::class_<cuda::Attention>(module, "CudaAttention")
      .def(nb::init<cuda::Context&, const Attention&>(), Released())
      .def("run",
           [](const cuda::Attention& op, cuda::Context& context, cuda::Cache& cache,
              const Integers& slots, const Integers& lengths, const Input& q, const Input& k,
              const Input& v, const Output& out) {
             const nb::gil_scoped_release released;
             op.run(context, cache, make_batch(slots, lengths, q, k, v, out));
           })
      .def("run_from_empty",
           [](const cuda::Attention& op, cuda::Context& context, const Integers& lengths,
              const Input& q, const Input& k, const Input& v, const Output& out) {
             const nb::gil_scoped_release released;
             op.run(context, make_batch({}, lengths, q, k, v, out));
           });

  bind_slots<cuda::Cache, Cache>(module, "CudaCache")
      .def(
          "__init__",
          [](cuda::Cache* self, cuda::Context& context, const cuda::Attention& op, Index slots,
             std::uint64_t position, Index capacity, DType dtype) {
            new (self) cuda::Cache(
                context, op,
                {.slots = slots, .position = position, .capacity = capacity, .dtype = dtype});
          },
          Released());
  module.def("held_tokens",
             [](Exclusive<Cache>& cache) { return detail::held_tokens(cache.get()); });
}

}  // namespace

void bind_cuda(nb::module_& module) {
  nb::class_<cuda::Context>(module, "CudaContext")
      .def(nb::init<>(), Released())
      .def("set_stream", [](cuda::Context& context, std::uintptr_t handle) {
        context.set_stream(std::bit_cast<cuda::StreamHandle>(handle));
      });
  bind_device_retention(module);
  bind_device_attention(module);
}

}  // namespace retain::python
