// The scheduler, its jobs and the prefix cache. Threads may share them, so none needs a claim.
#include "retain/scheduler.hpp"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "native.hpp"

namespace retain::python {
namespace {

using Pairs = std::vector<std::pair<std::string, std::string>>;

void bind_request(nb::module_& module) {
  nb::class_<Request>(module, "Request")
      .def(nb::init<>())
      .def("set_text", [](Request& self, std::string text) { self.prompt = std::move(text); })
      .def("set_tokens",
           [](Request& self, const Tokens& ids) {
             self.prompt = std::vector(ids.data(), ids.data() + ids.size());
           })
      .def("set_messages",
           [](Request& self, const Pairs& pairs) {
             auto& messages = self.prompt.emplace<std::vector<Message>>();
             for (const auto& [role, content] : pairs) messages.push_back({role, content});
           })
      .def_rw("max_tokens", &Request::max_tokens)
      .def_rw("sampling", &Request::sampling)
      .def_rw("stop", &Request::stop)
      .def_rw("presence_penalty", &Request::presence_penalty)
      .def_rw("frequency_penalty", &Request::frequency_penalty)
      .def_rw("logit_bias", &Request::logit_bias)
      .def_rw("choices", &Request::choices)
      .def_rw("logprobs", &Request::logprobs)
      .def_rw("echo", &Request::echo)
      .def_rw("tenant", &Request::tenant)
      .def_rw("most_unread", &Request::most_unread);
}

auto fields_of(const Event& event) {
  std::vector<std::pair<Token, double>> likeliest;
  for (const auto& [token, logprob] : event.likeliest) likeliest.emplace_back(token, logprob);
  return std::tuple(event.choice, event.is_prompt, event.token, event.text, event.logprob,
                    likeliest, name_of(event.ending));
}

auto take(Job& job, double seconds) {
  std::vector<decltype(fields_of({}))> events;
  for (const Event& event : job.take(seconds)) events.push_back(fields_of(event));
  return events;
}

void bind_job(nb::module_& module) {
  nb::class_<Job>(module, "Job")
      .def("take", take, Released())
      .def("is_done", &Job::is_done)
      .def("cancel", &Job::cancel)
      .def("usage", [](const Job& self) {
        const Usage usage = self.usage();
        return std::tuple(usage.prompt_tokens, usage.cached_tokens, usage.completion_tokens,
                          usage.tokens_out_of_sight, usage.state_bytes);
      });
}

void bind_prefix_cache(nb::module_& module) {
  nb::class_<PrefixCache>(module, "PrefixCache")
      .def(
          "__init__",
          [](PrefixCache* self, std::size_t memory_bytes, const std::optional<Path>& directory,
             std::size_t disk_bytes, bool write_through, const std::vector<std::string>& tenants) {
            new (self) PrefixCache(
                {memory_bytes, directory.value_or(Path()), disk_bytes, write_through, tenants});
          },
          nb::arg(), nb::arg().none(), nb::arg(), nb::arg(), nb::arg(), Released())
      .def("save", &PrefixCache::save, Released())
      .def("statistics", [](const PrefixCache& self) {
        const CacheStatistics all = self.statistics();
        return std::tuple(all.states, all.memory_bytes, all.files, all.disk_bytes, all.memory_hits,
                          all.disk_hits, all.misses, all.failed_reads, all.failed_writes);
      });
  module.attr("memory_bytes") = PrefixCacheOptions().memory_bytes;
  module.attr("disk_bytes") = PrefixCacheOptions().disk_bytes;
}

}  // namespace

void bind_scheduler(nb::module_& module) {
  bind_request(module);
  bind_job(module);
  bind_prefix_cache(module);
  const nb::exception<Busy> busy(module, "BusyError", module.attr("Error"));
  nb::class_<Scheduler>(module, "Scheduler")
      .def(
          "__init__",
          [](Scheduler* self, const Model& model, const PrefixCache& cache, int threads,
             Index most_live, Index most_queued, std::size_t live_bytes, double step_seconds,
             const StreamOptions& stream) {
            const SchedulerOptions options = {
                {.threads = threads}, most_live,          most_queued, live_bytes,
                step_seconds,         stream.token_limit, stream.keep};
            new (self) Scheduler(model, options, cache);
          },
          Released())
      .def("submit", &Scheduler::submit, Released())
      .def("step", &Scheduler::step, Released())
      .def("run", &Scheduler::run, Released())
      .def("stop", &Scheduler::stop)
      .def("statistics", [](const Scheduler& self) {
        const SchedulerStatistics all = self.statistics();
        return std::tuple(all.live, all.queued, all.live_bytes, all.completed, all.cancelled,
                          all.failed, all.refused, all.tokens_cached, all.tokens_read,
                          all.tokens_written, all.steps, all.step_seconds);
      });
  const SchedulerOptions usual;
  module.attr("most_live") = usual.most_live;
  module.attr("most_queued") = usual.most_queued;
  module.attr("step_seconds") = usual.step_seconds;
}

}  // namespace retain::python
