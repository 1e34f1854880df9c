// Models and tokenizers.
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "model/model_data.hpp"
#include "native.hpp"
#include "retain/model.hpp"

namespace retain::python {
namespace {

void bind_tokenizer(nb::module_& module) {
  nb::class_<Tokenizer>(module, "Tokenizer")
      .def_static(
          "load", [](const Path& path) { return Tokenizer::load(path); }, Released())
      .def("size", &Tokenizer::vocabulary)
      .def(
          "encode",
          [](const Tokenizer& tokenizer, std::string_view text, bool continues) {
            return tokenizer.encode(text, {.continues = continues});
          },
          Released())
      .def("decode", [](const Tokenizer& tokenizer, const Tokens& tokens) {
        const nb::gil_scoped_release released;
        return tokenizer.decode(span_of(tokens));
      });
}

void bind_model(nb::module_& module) {
  nb::class_<ModelInfo>(module, "ModelInfo")
      .def_ro("dialect", &ModelInfo::dialect)
      .def_ro("vocabulary", &ModelInfo::vocabulary)
      .def_ro("input_dim", &ModelInfo::input_dim)
      .def_ro("output_dim", &ModelInfo::output_dim)
      .def_ro("width", &ModelInfo::width)
      .def_ro("layers", &ModelInfo::layers)
      .def_ro("parameters", &ModelInfo::parameters)
      .def_ro("begin_token", &ModelInfo::begin_token)
      .def_ro("end_tokens", &ModelInfo::end_tokens)
      .def_ro("trained_length", &ModelInfo::trained_length);

  nb::enum_<Backend>(module, "Backend").value("cpu", Backend::cpu).value("cuda", Backend::cuda);

  nb::class_<Model>(module, "Model")
      .def_static(
          "load", [](const Path& path) { return Model::load(path); }, Released())
      .def("info", &Model::info)
      .def("tokenizer", &Model::tokenizer, Released())
      .def("require_text", [](const Model& model) { detail::for_text(model); })
      .def("require_frames", [](const Model& model) { detail::for_frames(model); })
      .def("spec", &Model::spec)
      .def("attention", &Model::attention_options)
      .def("with_mask", &Model::with_mask, Released())
      .def("with_backend", &Model::with_backend, Released())
      .def("backend", &Model::backend);
}

}  // namespace

void bind_models(nb::module_& module) {
  bind_tokenizer(module);
  bind_model(module);
}

}  // namespace retain::python
