#include "serve/metrics.hpp"

#include "base/fail.hpp"

namespace retain::serve {

std::string format_metrics(const HttpCounts& http, const SchedulerStatistics& work,
                           const CacheStatistics& cache) {
  using detail::concat;
  std::string text;
  const auto describe = [&](std::string_view name, const char* help) {
    text += concat("# HELP retain_", name, " ", help, "\n# TYPE retain_", name,
                   name.ends_with("_total") ? " counter\n" : " gauge\n");
  };
  const auto add = [&](std::string_view name, const auto& value, const char* help) {
    describe(name, help);
    text += concat("retain_", name, " ", value, "\n");
  };
  add("requests_live", work.live, "Requests that are being worked on.");
  add("requests_queued", work.queued, "Requests that wait for a place.");
  add("requests_completed_total", work.completed, "Requests that came to their end.");
  add("requests_cancelled_total", work.cancelled, "Requests that were cut short.");
  add("requests_failed_total", work.failed, "Requests that ended with an error.");
  add("requests_refused_total", work.refused, "Requests that found the queue full.");
  add("prompt_tokens_read_total", work.tokens_read, "Tokens of prompts that were read.");
  add("prompt_tokens_cached_total", work.tokens_cached, "Tokens of prompts that the cache had.");
  add("completion_tokens_total", work.tokens_written, "Tokens that were written.");
  add("steps_total", work.steps, "Passes through the model.");
  add("step_seconds_total", detail::format_number(work.step_seconds, 'f', 6), "Time in steps.");
  add("live_state_bytes", work.live_bytes, "Memory set aside for live requests.");
  add("cache_states", cache.states, "States in memory.");
  add("cache_memory_bytes", cache.memory_bytes, "The size of the states in memory.");
  add("cache_files", cache.files, "States on disk.");
  add("cache_disk_bytes", cache.disk_bytes, "The size of the states on disk.");
  add("cache_memory_hits_total", cache.memory_hits, "Prompts that found a state in memory.");
  add("cache_disk_hits_total", cache.disk_hits, "Prompts that found a state on disk.");
  add("cache_misses_total", cache.misses, "Prompts that found no state.");
  add("cache_failed_reads_total", cache.failed_reads, "States on disk that could not be used.");
  add("cache_failed_writes_total", cache.failed_writes, "States that could not be written.");
  add("http_connections", http.connections.load(), "Open connections.");
  describe("http_responses_total", "Responses, by status.");
  for (std::size_t status = 0; status < http.responses.size(); ++status) {
    if (const Index count = http.responses[status]; count > 0) {
      text += concat("retain_http_responses_total{status=\"", status, "\"} ", count, "\n");
    }
  }
  return text;
}

}  // namespace retain::serve
