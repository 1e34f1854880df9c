// Sessions, which Python calls streams, and scorers.
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "native.hpp"
#include "retain/scorer.hpp"
#include "retain/session.hpp"

namespace retain::python {
namespace {

using Self = Exclusive<Session>;
using OptionalText = std::optional<std::string>;

void bind_options(nb::module_& module) {
  nb::class_<StreamOptions>(module, "StreamOptions")
      .def(nb::init<Form, Index, Index, std::optional<Index>>(), nb::arg(), nb::arg(), nb::arg(),
           nb::arg().none());
  nb::class_<Sampling>(module, "Sampling")
      .def(nb::init<>())
      .def_rw("repetition_penalty", &Sampling::repetition_penalty)
      .def_rw("repetition_window", &Sampling::repetition_window)
      .def_rw("temperature", &Sampling::temperature)
      .def_rw("top_k", &Sampling::top_k)
      .def_rw("top_p", &Sampling::top_p)
      .def_rw("min_p", &Sampling::min_p)
      .def_rw("seed", &Sampling::seed);
  nb::class_<GenerateOptions>(module, "GenerateOptions")
      .def(nb::init<Index, Sampling, std::optional<std::vector<std::string>>, bool>(), nb::arg(),
           nb::arg(), nb::arg().none(), nb::arg());
  module.attr("text_tokens") = GenerateOptions::kTextTokens;
  module.attr("reply_tokens") = GenerateOptions::kReplyTokens;
  module.attr("no_limit") = GenerateOptions::kNoLimit;
}

/// Each stream takes its tokens, or else its vectors. An output that is empty is not computed.
void feed(const std::vector<Self*>& streams, const std::vector<Tokens>& tokens,
          const std::vector<Floats>& vectors, bool every, const MutableFloats& logits,
          const MutableFloats& hidden) {
  Claim claim;
  std::vector<SessionItem> batch;
  for (std::size_t i = 0; i < streams.size(); ++i) {
    SessionItem& item = batch.emplace_back();
    item.session = &claim.add(*streams[i]);
    if (!tokens.empty()) item.tokens = span_of(tokens.at(i));
    if (!vectors.empty()) item.vectors = span_of(vectors.at(i));
  }
  const nb::gil_scoped_release released;
  Session::feed_batch(thread_context(), batch,
                      {.rows = every ? OutputRows::every : OutputRows::last,
                       .logits = span_of(logits),
                       .hidden = span_of(hidden)});
}

template <class Prompt>
void generate(Self& self, Prompt prompt, const GenerateOptions& options) {
  without_gil(self, [&](Session& session) { session.generate(thread_context(), prompt, options); });
}

void reply(Self& self, std::string_view message, const GenerateOptions& options) {
  without_gil(self, [&](Session& session) { session.reply(thread_context(), message, options); });
}

/// One step at a time, so that Python can handle a signal in between. None after the last.
OptionalText step(Self& self) {
  return without_gil(self, [](Session& session) {
    std::string piece;
    const bool has_stepped =
        session.step(thread_context(), [&](std::string_view text) { piece = text; });
    return has_stepped ? OptionalText(std::move(piece)) : std::nullopt;
  });
}

void bind_generation(nb::class_<Self>& stream) {
  stream
      .def("encode",
           [](Self& self, std::string_view text) {
             return without_gil(self, [&](Session& session) { return session.encode(text); });
           })
      .def("generate", generate<std::string_view>)
      .def("generate",
           [](Self& self, const Tokens& prompt, const GenerateOptions& options) {
             generate(self, span_of(prompt), options);
           })
      .def("reply", reply)
      .def("step", step)
      .def("ending",
           [](Self& self) {
             const std::string_view name = name_of(self.get().generation().ending);
             return name.empty() ? std::nullopt : OptionalText(name);
           })
      .def("messages", [](Self& self) {
        std::vector<std::pair<std::string, std::string>> messages;
        for (const auto& [role, content] : self.get().messages()) {
          messages.emplace_back(role, content);
        }
        return messages;
      });
}

void bind_saving(nb::class_<Self>& stream) {
  const auto load = [](Self& self, const auto& source) {
    without_gil(self, [&](Session& session) { session.load(source); });
  };
  stream
      .def("save",
           [](Self& self) {
             return to_bytes(without_gil(self, [](Session& session) { return session.save(); }));
           })
      .def("save_file",
           [](Self& self, const Path& path) {
             without_gil(self, [&](Session& session) { session.save(path); });
           })
      .def("load", [=](Self& self, const nb::bytes& bytes) { load(self, span_of(bytes)); })
      .def("load_file", [=](Self& self, const Path& path) { load(self, path); });
}

void bind_stream(nb::module_& module) {
  nb::class_<Self> stream(module, "Stream");
  stream
      .def(
          "__init__",
          [](Self* self, const Model& model, OptionalText system, const StreamOptions& options,
             Index draft) {
            const SessionOptions all = {
                .system = std::move(system), .stream = options, .draft = draft};
            new (self) Self{Session(model, all), "stream"};
          },
          nb::arg(), nb::arg().none(), nb::arg(), nb::arg())
      .def("copy",
           [](Self& self) {
             return new Self{self.get(), self.name};
           })
      .def("position", [](Self& self) { return self.get().stream().position(); })
      .def("bytes", [](Self& self) { return self.get().stream().bytes(); })
      .def("token_limit", [](Self& self) { return self.get().stream().token_limit(); })
      .def("undoable",
           [](Self& self) {
             return self.get().messages().empty() ? self.get().stream().undoable() : 0;
           })
      .def("undo", [](Self& self, Index tokens) { self.get().undo(tokens); })
      .def("reset", [](Self& self) { self.get().reset(); });
  bind_generation(stream);
  bind_saving(stream);
  module.def("feed", feed);
}

void bind_scorer(nb::module_& module) {
  using Held = Exclusive<Scorer>;
  nb::class_<Held>(module, "Scorer")
      .def(
          "__init__",
          [](Held* self, const Model& model, std::optional<Index> length,
             const StreamOptions& options) {
            new (self) Held{Scorer(model, {length, options}), "scorer"};
          },
          nb::arg(), nb::arg().none(), nb::arg())
      .def("add_text",
           [](Held& self, const nb::bytes& bytes, bool is_last) {
             const std::string_view text(bytes.c_str(), bytes.size());
             without_gil(self,
                         [&](Scorer& scorer) { scorer.add(thread_context(), text, is_last); });
           })
      .def("add_tokens",
           [](Held& self, const Tokens& ids) {
             without_gil(self, [&](Scorer& scorer) { scorer.add(thread_context(), span_of(ids)); });
           })
      .def("total",
           [](Held& self) {
             const Score& total = self.get().total();
             return std::tuple(total.tokens, total.scored_tokens, total.bytes, total.nats,
                               total.perplexity(), total.bits_per_byte());
           })
      .def("clear_total", [](Held& self) { self.get().clear_total(); });
}

}  // namespace

void bind_sessions(nb::module_& module) {
  bind_options(module);
  bind_stream(module);
  bind_scorer(module);
}

}  // namespace retain::python
