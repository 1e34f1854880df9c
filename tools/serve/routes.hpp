// What each request is answered with.
#pragma once

#include <atomic>
#include <mutex>

#include "retain/openai.hpp"
#include "serve/access.hpp"
#include "serve/connection.hpp"
#include "serve/exchange.hpp"
#include "serve/metrics.hpp"

namespace retain::serve {

/// What the connections share.
struct Site {
  CarryOut* carry_out;
  const Keys& keys;
  Hosts hosts;
  const PrefixCache& cache;
  const Scheduler& scheduler;
  OpenAiApi api;

  std::atomic<bool> is_stopping = false;
  HttpCounts counts = {};
  /// What the large bodies of the requests in progress come to.
  std::atomic<std::size_t> large_body_bytes = 0;
  /// Parsing takes many times a body's size, so large ones take turns.
  std::mutex large_body_turn = {};
};

/// Answers requests until the connection can carry no more.
void serve_connection(Site& site, Connection& connection) noexcept;

}  // namespace retain::serve
