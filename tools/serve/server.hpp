// OpenAI's API, a page to chat in, /health and /metrics, over HTTP.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "retain/scheduler.hpp"

namespace retain::serve {

struct ServerOptions {
  std::string host = "127.0.0.1";
  int port = 8080;
  std::vector<std::string> allowed_hosts = {};
  std::string keys = {};  ///< With commas between them.
  /// For a request to arrive, for a client to take what is written, and between two requests.
  int timeout_seconds = 30;
  int drain_seconds = 20;  ///< For the requests in progress, once it has to stop.
  std::string model_name = {};
  SchedulerOptions scheduler = {};
  PrefixCacheOptions cache = {};  ///< Its tenants come from the keys.
};

struct ServerHooks {
  /// Called once the address and the keys have proved good.
  std::function<Model()> load_model;
  std::function<void(const std::string& url)> on_ready;
  std::function<bool()> should_stop;
};

/// Serves until it should stop, lets the requests in progress end, and saves the cache.
void run_server(const ServerOptions& options, const ServerHooks& hooks);

}  // namespace retain::serve
