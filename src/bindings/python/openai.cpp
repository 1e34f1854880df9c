// OpenAI's protocol, which retain.ray carries over HTTP.
#include "retain/openai.hpp"

#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>

#include <string>
#include <string_view>

#include "native.hpp"

namespace retain::python {
namespace {

template <auto kEndpoint>
OpenAiResponse post_to(const OpenAiApi& api, const nb::bytes& body, std::string_view tenant) {
  const std::string_view text(body.c_str(), body.size());
  const nb::gil_scoped_release released;
  return (api.*kEndpoint)(text, tenant);
}

nb::bytes take_part(OpenAiResponse& response, double seconds) {
  const std::string part = [&] {
    const nb::gil_scoped_release released;
    return response.take(seconds);
  }();
  return nb::bytes(part.data(), part.size());
}

}  // namespace

void bind_openai(nb::module_& module) {
  nb::class_<OpenAiResponse>(module, "OpenAiResponse")
      .def("is_stream", &OpenAiResponse::is_stream)
      .def("status", &OpenAiResponse::status)
      .def("take", take_part)
      .def("is_done", &OpenAiResponse::is_done)
      .def("cancel", &OpenAiResponse::cancel);
  nb::class_<OpenAiApi>(module, "OpenAiApi")
      .def(nb::init<Scheduler&, const Model&, std::string>(), nb::keep_alive<1, 2>())
      .def("chat", post_to<&OpenAiApi::chat>)
      .def("completions", post_to<&OpenAiApi::completions>)
      .def("models", &OpenAiApi::models)
      .def_static("error", &OpenAiApi::error);
  module.attr("most_body_bytes") = OpenAiApi::kMostBodyBytes;
}

}  // namespace retain::python
