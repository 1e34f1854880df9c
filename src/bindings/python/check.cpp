// The checker, on a case that Python has put together.
#include <nanobind/stl/string.h>

#include "check/checks.hpp"
#include "check/gated_case.hpp"
#include "native.hpp"

namespace retain::python {
namespace {

using detail::Case;

/// The values are those of `dtype` already, which tells the checker how precise they can be.
detail::Tensor tensor_of(const char* name, const Floats& array, DType dtype) {
  return detail::make_tensor(name, {array.shape_ptr(), array.shape_ptr() + array.ndim()},
                             {array.data(), array.data() + array.size()}, dtype);
}

void bind_case(nb::module_& module) {
  nb::class_<Case>(module, "Case")
      .def("__init__",
           [](Case* self, const Retention& op, std::uint64_t position) {
             new (self) Case{.spec = op.spec(), .position = position};
           })
      .def("__init__",
           [](Case* self, const Attention& op, std::uint64_t position) {
             new (self) Case{.spec = op.spec(), .attention = op.options(), .position = position};
           })
      .def_rw("is_zero_mean", &Case::is_zero_mean)
      .def("set_q", [](Case& self, const Floats& q, DType t) { self.q = tensor_of("q", q, t); })
      .def("set_k", [](Case& self, const Floats& k, DType t) { self.k = tensor_of("k", k, t); })
      .def("set_v", [](Case& self, const Floats& v, DType t) { self.v = tensor_of("v", v, t); })
      .def("set_g", [](Case& self, const Floats& g) { self.g = tensor_of("g", g, DType::f32); })
      .def("set_beta",
           [](Case& self, const Floats& beta) { self.beta = tensor_of("beta", beta, DType::f32); })
      .def("normalise_qk", &detail::normalise_qk)
      .def("set_initial_state",
           [](Case& self, const Floats& state) {
             self.initial_state.assign(state.data(), state.data() + state.size());
           })
      .def("set_output",
           [](Case& self, const Floats& output, DType dtype) {
             self.expected = tensor_of("the output", output, dtype);
           })
      .def("set_final_state",
           [](Case& self, const Floats& state, DType dtype) {
             self.expected_state = tensor_of("the final state", state, dtype);
           })
      .def("check", [](const Case& self) {
        const CheckOptions options = {.backend = Backend::cpu,
                                      .threads = thread_context().threads()};
        const nb::gil_scoped_release released;
        return detail::check_case(self, detail::Runners(options), options);
      });
}

}  // namespace

void bind_check(nb::module_& module) {
  nb::class_<Report>(module, "Report")
      .def("summary", &Report::summary)
      .def("json", &Report::json)
      .def("html", &Report::html, Released());
  bind_case(module);
}

}  // namespace retain::python
