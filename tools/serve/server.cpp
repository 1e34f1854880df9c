#include "serve/server.hpp"

#include <future>

#include "serve/clients.hpp"
#include "serve/routes.hpp"

namespace retain::serve {
namespace {

/// Beyond those whose requests the scheduler holds, so that one can always make room.
constexpr std::size_t kSpareConnections = 192;
/// For a client to take the error that ends its request.
constexpr std::chrono::seconds kLastWords{1};

/// Runs the scheduler on a thread, until it is stopped or this is destroyed.
class Stepping {
 public:
  explicit Stepping(Scheduler& scheduler)
      : scheduler_(scheduler), end_(std::async(std::launch::async, &Scheduler::run, &scheduler)) {}
  ~Stepping() { scheduler_.stop(); }

  bool has_ended() const { return end_.wait_for(Clock::duration()) == std::future_status::ready; }
  /// Throws what the thread threw.
  void finish() {
    scheduler_.stop();
    end_.get();
  }

 private:
  Scheduler& scheduler_;
  std::future<void> end_;
};

}  // namespace

void run_server(const ServerOptions& options, const ServerHooks& hooks) {
  const Keys keys(options.keys);
  Listener listener(options.host, options.port, keys.are_needed());
  CarryOut* const carry_out = load_httplib();
  PrefixCacheOptions cache_options = options.cache;
  cache_options.tenants = keys.tenants();
  PrefixCache cache(cache_options);
  const Model model = hooks.load_model();
  Scheduler scheduler(model, options.scheduler, cache);
  std::vector<std::string> names = options.allowed_hosts;
  names.push_back(options.host);
  Site site = {carry_out, keys,      Hosts(listener.is_loopback(), names),
               cache,     scheduler, OpenAiApi(scheduler, model, options.model_name)};

  Stepping stepping(scheduler);
  {
    Clients clients(listener,
                    options.scheduler.most_live + options.scheduler.most_queued + kSpareConnections,
                    std::chrono::seconds(options.timeout_seconds),
                    [&](Connection& connection) { serve_connection(site, connection); });
    hooks.on_ready(listener.url());
    while (!hooks.should_stop() && !stepping.has_ended()) clients.attend();

    site.is_stopping = true;
    scheduler.stop(options.drain_seconds);
    const auto deadline = Clock::now() + std::chrono::seconds(options.drain_seconds) + kLastWords;
    for (clients.turn_away(); !clients.are_gone() && Clock::now() < deadline; clients.turn_away()) {
      clients.attend();
    }
  }
  stepping.finish();
  cache.save();
}

}  // namespace retain::serve
