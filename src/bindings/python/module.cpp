// The module, its errors and its threads.
#include <nanobind/stl/string_view.h>
#include <pthread.h>

#include <atomic>
#include <memory>
#include <string_view>
#include <tuple>

#include "native.hpp"

namespace retain::python {
namespace {

std::atomic<int> wanted_threads = 0;

thread_local std::unique_ptr<Context> context;
thread_local int context_threads = 0;

void make_context(int threads) {
  context = std::make_unique<Context>(ContextOptions{.threads = threads});
  context_threads = threads;
}

/// A forked child has none of the workers, so it can neither use nor join them.
void abandon_context() { std::ignore = context.release(); }

/// A message may quote bytes from a file or a path, which need not be UTF-8.
void translate_error(const std::exception_ptr& thrown, void* type) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& error) {
    const std::string_view text = error.what();
    const nb::object message =
        nb::steal(PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "backslashreplace"));
    if (message.is_valid()) PyErr_SetObject(static_cast<PyObject*>(type), message.ptr());
  }
}

void bind_module(nb::module_& module) {
  // A daemon thread may still hold a stream when the interpreter ends.
  nb::set_leak_warnings(false);
  pthread_atfork(nullptr, nullptr, abandon_context);

  PyObject* error = PyErr_NewExceptionWithDoc(
      "retain.Error", "A bad argument or file. What the call was made on is as it was before.",
      PyExc_ValueError, nullptr);
  module.attr("Error") = nb::handle(error);
  nb::register_exception_translator(translate_error, error);

  module.attr("version") = RETAIN_VERSION;
  module.def("set_num_threads", [](int threads) {
    make_context(threads);
    wanted_threads = threads;
  });
  module.def("get_num_threads", [] { return thread_context().threads(); });
  module.def("code_path", [] { return thread_context().code_path(); });

  bind_operators(module);
  bind_cuda(module);
  bind_models(module);
  bind_sessions(module);
  bind_frames(module);
  bind_scheduler(module);
  bind_openai(module);
  bind_check(module);
}

}  // namespace

Context& thread_context() {
  const int threads = wanted_threads;
  if (context == nullptr || context_threads != threads) make_context(threads);
  return *context;
}

}  // namespace retain::python

NB_MODULE(_native, module) { retain::python::bind_module(module); }
