// Streams of a model of frames, which have no session round them.
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>

#include "native.hpp"
#include "retain/state_file.hpp"

namespace retain::python {

void bind_frames(nb::module_& module) {
  using Held = Exclusive<Stream>;
  const auto load = [](Held& self, const auto& source) {
    without_gil(self, [&](Stream& stream) { load_state(stream, source); });
  };
  nb::class_<Held>(module, "FrameStream")
      .def("__init__",
           [](Held* self, const Model& model, const StreamOptions& options) {
             new (self) Held{Stream(model, options), "stream"};
           })
      .def("predict",
           [](Held& self, const Floats& frames, const MutableFloats& outputs) {
             without_gil(self, [&](Stream& stream) {
               stream.predict(thread_context(), span_of(frames), span_of(outputs));
             });
           })
      .def("copy",
           [](Held& self) {
             return new Held{self.get(), self.name};
           })
      .def("position", [](Held& self) { return self.get().position(); })
      .def("bytes", [](Held& self) { return self.get().bytes(); })
      .def("token_limit", [](Held& self) { return self.get().token_limit(); })
      .def("undoable", [](Held& self) { return self.get().undoable(); })
      .def("undo", [](Held& self, Index frames) { self.get().undo(frames); })
      .def("reset", [](Held& self) { self.get().reset(); })
      .def("save",
           [](Held& self) {
             return to_bytes(without_gil(self, [](Stream& stream) { return save_state(stream); }));
           })
      .def("save_file",
           [](Held& self, const Path& path) {
             without_gil(self, [&](Stream& stream) { save_state(stream, path); });
           })
      .def("load", [=](Held& self, const nb::bytes& bytes) { load(self, span_of(bytes)); })
      .def("load_file", [=](Held& self, const Path& path) { load(self, path); });
}

}  // namespace retain::python
