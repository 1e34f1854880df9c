#include <cstdlib>

#include "base/stopwatch.hpp"
#include "interrupt.hpp"
#include "options.hpp"
#include "retain/cuda.hpp"
#include "serve/server.hpp"

namespace retain::cli {
namespace {

/// After a fault, CUDA fails every later call of the process. So the server has to end, for
/// whatever supervises it to start another.
class GpuWatch {
 public:
  /// Throws Error if the GPU has had one.
  void look() {
    if (since_look_.seconds() < 1) return;
    context_.synchronize();
    since_look_ = {};
  }

 private:
  cuda::Context context_;
  detail::Stopwatch since_look_;
};

struct ServeCommand {
  serve::ServerOptions server;
  std::optional<std::string> state_directory;
  int cache_mib = static_cast<int>(server.cache.memory_bytes >> 20);
  int disk_mib = static_cast<int>(server.cache.disk_bytes >> 20);
  std::optional<int> live_mib;
  ModelFlag model;
  std::optional<Backend> backend;
  int threads = 0;

  /// A repository's name, or else no more of a path than its last part.
  std::string model_name() const {
    const std::filesystem::path path = model.path();
    if (!std::filesystem::exists(path)) return path;
    const std::filesystem::path whole = std::filesystem::absolute(path / "").lexically_normal();
    return is_directory(path) ? whole.parent_path().filename() : path.stem();
  }

  serve::ServerOptions options() const {
    constexpr int kMostPort = 65535;
    constexpr int kMostSeconds = 86400;
    constexpr Index kMostRequests = 16384;
    require(server.port <= kMostPort, "--port must be at most ", kMostPort);
    require(server.timeout_seconds <= kMostSeconds && server.drain_seconds <= kMostSeconds,
            "--timeout and --drain must be at most ", kMostSeconds);
    require(server.scheduler.most_live <= kMostRequests &&
                server.scheduler.most_queued <= kMostRequests,
            "--parallel and --queue must be at most ", kMostRequests);
    require(state_directory != "", "--state-dir needs a folder, but its name is empty");
    require(state_directory || !server.cache.write_through, "--write-through needs --state-dir");
    const auto bytes = [](int mib) { return static_cast<std::size_t>(mib) << 20; };
    serve::ServerOptions chosen = server;
    if (const char* keys = std::getenv("RETAIN_API_KEY")) chosen.keys = keys;
    chosen.model_name = model_name();
    chosen.scheduler.context.threads = threads;
    chosen.scheduler.live_bytes = bytes(live_mib.value_or(0));
    chosen.scheduler.token_limit = model.token_limit.value_or(0);
    chosen.scheduler.keep = model.keep;
    chosen.cache.directory = state_directory.value_or("");
    chosen.cache.memory_bytes = bytes(cache_mib);
    chosen.cache.disk_bytes = bytes(disk_mib);
    return chosen;
  }

  void operator()() const {
#if RETAIN_HAS_SERVER
    const serve::ServerOptions chosen = options();
    const auto announce = [&](const std::string& url) {
      catch_interrupts();
      print_note(concat("Serving ", chosen.model_name, " at ", url));
    };
    std::optional<GpuWatch> gpu;
    const auto load = [&] {
      Model loaded = model.load(backend);
      if (backend == Backend::cuda) gpu.emplace();
      return loaded;
    };
    const auto should_stop = [&] {
      if (gpu) gpu->look();
      return is_interrupted();
    };
    serve::run_server(chosen, {load, announce, should_stop});
#else
    fail("this build was made without the server; build again with -DRETAIN_BUILD_SERVER=ON");
#endif
  }
};

}  // namespace

void add_serve(CLI::App& program) {
  CLI::App& command =
      *program.add_subcommand("serve", "Serve OpenAI's API, and a page to chat in, over HTTP");
  command.footer("RETAIN_API_KEY holds the keys that clients must send, with commas between them.");
  auto& args = add_action<ServeCommand>(command);
  serve::ServerOptions& server = args.server;
  add_text(command, "--host", "H", server.host,
           "The address to listen on; any but the loopback needs a key (default: 127.0.0.1)");
  add_number(command, "--port", server.port, "The port; 0 is any that is free", 0);
  const auto take_names = [&server](const CLI::results_t& names) {
    server.allowed_hosts = names;
    return true;
  };
  command.add_option("--allow-host", take_names, "A name that clients use; may be given again")
      ->type_name("NAME")
      ->take_all();
  add_text(command, "--state-dir", "D", args.state_directory,
           "Keeps states in this folder when memory is full, and from one run to the next");
  command.add_flag("--write-through", server.cache.write_through,
                   "Write each state at once, so that even a kill loses none");
  add_number(command, "--cache-mib", args.cache_mib, "Memory for the states of past requests", 0);
  add_number(command, "--disk-mib", args.disk_mib, "The size of --state-dir", 0);
  add_number(command, "--live-mib", args.live_mib,
             "Memory for requests in progress (default: 4096, or a quarter of all)", 1);
  add_number(command, "--parallel", server.scheduler.most_live, "Replies written at once", 1);
  add_number(command, "--queue", server.scheduler.most_queued, "Requests that may wait", 0);
  add_number(command, "--timeout", server.timeout_seconds, "Seconds to wait for a slow client", 1);
  add_number(command, "--drain", server.drain_seconds, "Seconds for replies to end at a signal", 0);
  args.model.add_to(command);
  args.model.add_mask_to(command);
  args.model.add_token_limit_to(command);
  add_backend(command, args.backend);
  add_number(command, "--threads", args.threads, "Threads; 0 is one for each core", 0);
}

}  // namespace retain::cli
