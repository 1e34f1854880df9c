#include "hub/refusal.hpp"

#include "base/fail.hpp"
#include "base/strings/utf8.hpp"

namespace retain::detail {
namespace {

constexpr std::size_t kMostOfServersText = 240;
constexpr const char* kGoOnLater = "run this again later, and it goes on where it stopped";

std::string explain_fault(const Reply& reply, const std::string& subject) {
  const std::string cause = concat(reply.origin, " (", reply.reason, "); ");
  if (reply.fault == Reply::Fault::untrusted) {
    return concat("cannot trust ", cause,
                  "install ca-certificates, or name your network's certificates in SSL_CERT_FILE");
  }
  if (reply.fault == Reply::Fault::unreachable || reply.status == 0) {
    return concat("cannot reach ", cause,
                  "check the network connection, and HTTPS_PROXY and HF_ENDPOINT if you set them, "
                  "and run this again");
  }
  return concat("cannot get all of ", subject, " from ", cause, "check the network, and ",
                kGoOnLater);
}

std::string advise_on_access(const Reply& reply, const HubSettings& settings,
                             const RepositoryName& name) {
  const std::string& hub = settings.endpoint.origin;
  if (reply.origin != hub) {
    return concat(hub, " sent us there, and only it is given a token; check that your network ",
                  "allows that host, or name it in HF_ENDPOINT if it is the hub");
  }
  const std::string terms = concat("accept its terms at ", hub, "/", name.repository);
  const std::string tokens = concat(hub, "/settings/tokens");
  if (settings.token.empty()) {
    return concat("check the name; if the model is private or gated, ", terms,
                  ", and set HF_TOKEN to a token from ", tokens,
                  reply.status == 403 ? "; a mirror or proxy may also not offer it" : "");
  }
  if (reply.status == 401) {
    return concat("the token in ", settings.token_source, " was not accepted; check the name, ",
                  "and set HF_TOKEN to a valid token from ", tokens);
  }
  return concat("the token in ", settings.token_source, " has no access; if the model is gated, ",
                terms, ", and check the token's permissions at ", tokens);
}

std::string advise_on_absence(const Reply& reply, const RepositoryName& name,
                              const std::string& file) {
  const std::string code = reply.header("x-error-code");
  if (code == "RevisionNotFound") {
    return concat("it has no revision ", name.revision, "; name a branch, tag or commit after @");
  }
  if (!file.empty()) return "that file is not found; tell the model's publisher, or the mirror's";
  if (code == "EntryNotFound") {
    return "it has no config.json; name a repository in transformers' format, not GGUF or ONNX";
  }
  const bool may_be_revision = code.empty() && name.revision != "main";
  return concat("the repository", may_be_revision ? " or its revision " + name.revision : "",
                " is not found; check the spelling, and set HF_TOKEN if it is private");
}

std::string advise(const Reply& reply, const HubSettings& settings, const RepositoryName& name,
                   const std::string& file) {
  if (reply.status == 401 || reply.status == 403) return advise_on_access(reply, settings, name);
  if (reply.status == 404) return advise_on_absence(reply, name, file);
  if (reply.status == 429) {
    const std::optional<std::uint64_t> delay = requested_delay(reply);
    return concat("too many requests", delay > 0 ? concat(" for the next ", *delay, " s") : "",
                  "; ", settings.token.empty() ? "set HF_TOKEN for a higher limit, or " : "",
                  kGoOnLater);
  }
  if (reply.status >= 500) return concat("the server is in trouble; ", kGoOnLater);
  return "no hub should answer so; check HF_ENDPOINT";
}

/// A server may repeat what it was sent.
std::string hide_token(const std::string& text, const HubSettings& settings) {
  if (settings.token.empty()) return text;
  std::string hidden;
  append_replacing(text, settings.token, "[token]", hidden);
  return hidden;
}

}  // namespace

std::string explain_refusal(const Reply& reply, const HubSettings& settings,
                            const RepositoryName& name, const std::string& file) {
  const std::string subject = concat(file, file.empty() ? "" : " of ", name.repository);
  if (reply.fault != Reply::Fault::none) return explain_fault(reply, subject);
  const std::string said =
      hide_token(reply.header("x-error-message"), settings).substr(0, kMostOfServersText);
  return concat(reply.origin, " answers ", reply.status, " for ", subject,
                said.empty() ? "" : concat(" (\"", said, "\")"), ": ",
                advise(reply, settings, name, file));
}

std::optional<std::uint64_t> requested_delay(const Reply& reply) {
  if (const auto seconds = leading_number(reply.header("retry-after"))) return seconds;
  // As in "resolvers";r=0;t=55, which the hub adds to every reply.
  const std::string limit = reply.header("ratelimit");
  const std::size_t at = limit.find(";t=");
  if (reply.status != 429 || at == std::string::npos) return std::nullopt;
  return leading_number(limit.substr(at + 3));
}

}  // namespace retain::detail
