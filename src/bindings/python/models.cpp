// Models, tokenizers and streams.
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "native.hpp"
#include "stream/session.hpp"

namespace retain::python {
namespace {

using detail::Session;
using Self = Exclusive<Session>;
using Tokens = nb::ndarray<const Token, nb::c_contig, nb::device::cpu>;

void bind_tokenizer(nb::module_& module) {
  nb::class_<Tokenizer>(module, "Tokenizer")
      .def_static(
          "load", [](const Path& path) { return Tokenizer::load(path); }, Released())
      .def("size", &Tokenizer::vocabulary)
      .def("tokens_before_text", &Tokenizer::tokens_before_text)
      .def(
          "encode",
          [](const Tokenizer& tokenizer, std::string_view text, bool continues) {
            return tokenizer.encode(text, {.continues = continues});
          },
          Released())
      .def("decode", [](const Tokenizer& tokenizer, const Tokens& tokens) {
        const nb::gil_scoped_release released;
        return detail::decode(tokenizer, span_of(tokens));
      });
}

void bind_model(nb::module_& module) {
  nb::class_<ModelInfo>(module, "ModelInfo")
      .def_ro("dialect", &ModelInfo::dialect)
      .def_ro("vocabulary", &ModelInfo::vocabulary)
      .def_ro("width", &ModelInfo::width)
      .def_ro("layers", &ModelInfo::layers)
      .def_ro("parameters", &ModelInfo::parameters)
      .def_ro("begin_token", &ModelInfo::begin_token)
      .def_ro("end_tokens", &ModelInfo::end_tokens);

  nb::class_<Model>(module, "Model")
      .def_static(
          "load", [](const Path& path) { return Model::load(path); }, Released())
      .def("info", &Model::info)
      .def("spec", &Model::spec)
      .def("attention", &Model::attention_options)
      .def("with_mask", &Model::with_mask, Released());
}

/// Each stream takes its tokens, or else its vectors. An output that is empty is not computed.
void feed(const std::vector<Self*>& streams, const std::vector<Tokens>& tokens,
          const std::vector<Floats>& vectors, bool every, const MutableFloats& logits,
          const MutableFloats& hidden) {
  Claim claim;
  std::vector<Session*> sessions;
  std::vector<StreamItem> batch;
  for (std::size_t i = 0; i < streams.size(); ++i) {
    StreamItem& item = batch.emplace_back();
    item.stream = &sessions.emplace_back(&claim.add(*streams[i]))->stream();
    if (!tokens.empty()) item.tokens = span_of(tokens.at(i));
    if (!vectors.empty()) item.vectors = span_of(vectors.at(i));
  }
  const nb::gil_scoped_release released;
  Session::feed_batch(thread_context(), sessions, batch,
                      {.rows = every ? OutputRows::every : OutputRows::last,
                       .logits = span_of(logits),
                       .hidden = span_of(hidden)});
}

void bind_generation(nb::module_& module, nb::class_<Self>& stream) {
  nb::class_<SamplerOptions>(module, "SamplerOptions")
      .def(nb::init<>())
      .def_rw("repetition_penalty", &SamplerOptions::repetition_penalty)
      .def_rw("repetition_window", &SamplerOptions::repetition_window)
      .def_rw("temperature", &SamplerOptions::temperature)
      .def_rw("top_k", &SamplerOptions::top_k)
      .def_rw("top_p", &SamplerOptions::top_p)
      .def_rw("min_p", &SamplerOptions::min_p)
      .def_rw("seed", &SamplerOptions::seed);

  stream
      .def("start",
           [](Self& self, const Tokenizer& tokenizer, const SamplerOptions& options,
              const std::vector<std::string>& stops, const std::vector<Token>& before_text,
              const Tokens& prompt) {
             without_gil(self, [&](Session& session) {
               session.start(thread_context(), tokenizer, options, stops, before_text,
                             span_of(prompt));
             });
           })
      .def("next",
           [](Self& self, const Tokenizer& tokenizer) {
             return without_gil(self, [&](Session& session) {
               auto [text, has_ended] = session.next(thread_context(), tokenizer);
               return std::pair(std::move(text), has_ended);
             });
           })
      .def("release",
           [](Self& self, const Tokenizer& tokenizer) { return self.get().release(tokenizer); });
}

void bind_saving(nb::class_<Self>& stream) {
  const auto load = [](Self& self, const auto& source) {
    without_gil(self, [&](Session& session) {
      session.replace_extras(load_state(session.stream(), source));
    });
  };
  stream
      .def("save",
           [](Self& self) {
             return to_bytes(without_gil(self, [](Session& session) {
               return save_state(session.stream(), session.extras());
             }));
           })
      .def("save_file",
           [](Self& self, const Path& path) {
             without_gil(self, [&](Session& session) {
               save_state(session.stream(), path, session.extras());
             });
           })
      .def("load", [=](Self& self, const nb::bytes& bytes) { load(self, span_of(bytes)); })
      .def("load_file", [=](Self& self, const Path& path) { load(self, path); });
}

}  // namespace

void bind_models(nb::module_& module) {
  bind_tokenizer(module);
  bind_model(module);

  nb::class_<Self> stream(module, "Stream");
  stream
      .def("__init__",
           [](Self* self, const Model& model, Form form, Index undo, Index token_limit) {
             new (self) Self{Session(model, {form, undo, token_limit}), "stream"};
           })
      .def("copy",
           [](Self& self) {
             return new Self{self.get(), self.name};
           })
      .def("position", [](Self& self) { return self.get().stream().position(); })
      .def("bytes", [](Self& self) { return self.get().stream().bytes(); })
      .def("token_limit", [](Self& self) { return self.get().stream().token_limit(); })
      .def("undoable", [](Self& self) { return self.get().stream().undoable(); })
      .def("undo", [](Self& self, Index tokens) { self.get().undo(tokens); })
      .def("reset", [](Self& self) { self.get().reset(); });
  bind_generation(module, stream);
  bind_saving(stream);
  module.def("feed", feed);
}

}  // namespace retain::python
