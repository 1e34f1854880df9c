#pragma once

#include <array>
#include <atomic>
#include <string>

#include "retain/scheduler.hpp"

namespace retain::serve {

struct HttpCounts {
  std::atomic<Index> connections = 0;
  std::array<std::atomic<Index>, 600> responses = {};  ///< By status.
};

/// In Prometheus's text format. Nothing in it comes from a request's text.
std::string format_metrics(const HttpCounts& http, const SchedulerStatistics& work,
                           const CacheStatistics& cache);

}  // namespace retain::serve
