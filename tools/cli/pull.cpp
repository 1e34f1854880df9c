#include "command.hpp"
#include "pull_progress.hpp"

namespace retain::cli {
namespace {

constexpr const char* kPullNotes =
    R"(All files come from one commit. They are asked for by name, so a mirror needs no listing API,
but without checksums nothing resumes. Those other than weights may have up to 100 MiB. A broken
connection, a 408, a 429 or a server's error is retried five times, after up to 8 s, or up to
5 minutes if the server asks. The token goes only to the hub's own scheme, host and port.

The cache needs symbolic links, and shares huggingface_hub's locks. It is the first of
  $HF_HUB_CACHE, $HUGGINGFACE_HUB_CACHE, $HF_HOME/hub, $XDG_CACHE_HOME/huggingface/hub
  and ~/.cache/huggingface/hub

These also mean what they do to huggingface_hub:
  HF_ENDPOINT, HF_HUB_DOWNLOAD_TIMEOUT, HF_HUB_OFFLINE, TRANSFORMERS_OFFLINE
  HF_TOKEN, HF_TOKEN_PATH, HF_HUB_DISABLE_IMPLICIT_TOKEN
  HTTPS_PROXY, NO_PROXY, SSL_CERT_FILE, REQUESTS_CA_BUNDLE, CURL_CA_BUNDLE)";

struct PullCommand {
  std::string name;

  std::filesystem::path download() const {
#if RETAIN_HAS_LIBCURL
    PullProgress progress;
    return pull_model(name, progress);
#else
    fail("pull needs libcurl, which this build was made without; install its headers and ",
         "OpenSSL's, and build again with -DRETAIN_USE_LIBCURL=ON, or run: hf download ", name);
#endif
  }

  void operator()() const { print(download().native() + "\n"); }
};

}  // namespace

void add_pull(CLI::App& program) {
  CLI::App& command =
      *program.add_subcommand("pull", "Download a model into the Hugging Face cache");
  command.footer(kPullNotes);
  auto& args = add_action<PullCommand>(command);
  add_text(command, "model", "OWNER/NAME[@REVISION]", args.name,
           "A repository, at main or at a branch, tag or commit")
      ->required();
}

}  // namespace retain::cli
