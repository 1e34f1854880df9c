#include "hub/http.hpp"

#include <curl/curl.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <exception>
#include <new>

#include "hub/shared_library.hpp"

#define RETAIN_CURL(name) RETAIN_FUNCTION_OF(libcurl(), name)

#include "base/strings/lower_case.hpp"

namespace retain::detail {
namespace {

constexpr long kConnectSeconds = 15;
constexpr long kReceiveBuffer = 512L << 10;
constexpr std::size_t kMostHeaderBytes = std::size_t{1} << 18;

const SharedLibrary& libcurl() {
  static const SharedLibrary library("libcurl.so.4");
  return library;
}

template <class Value>
void set_option(CURL* handle, CURLoption option, Value value) {
  const CURLcode code = RETAIN_CURL(curl_easy_setopt)(handle, option, value);
  require(code == CURLE_OK, "libcurl: ", RETAIN_CURL(curl_easy_strerror)(code));
}

/// Frees what libcurl has allocated.
std::string take_text(char* text) {
  const std::unique_ptr<void, void (*)(void*)> owner(text, RETAIN_CURL(curl_free));
  return text == nullptr ? "" : text;
}

Reply::Fault fault_of(CURLcode code, bool has_reply) {
  switch (code) {
    case CURLE_OPERATION_TIMEDOUT:
      return has_reply ? Reply::Fault::interrupted : Reply::Fault::unreachable;
    case CURLE_COULDNT_RESOLVE_PROXY:
    case CURLE_COULDNT_RESOLVE_HOST:
    case CURLE_COULDNT_CONNECT:
      return Reply::Fault::unreachable;
    case CURLE_PEER_FAILED_VERIFICATION:
    case CURLE_SSL_CACERT_BADFILE:
      return Reply::Fault::untrusted;
    default:
      return Reply::Fault::interrupted;
  }
}

/// What libcurl's callbacks work on.
struct Exchange {
  bool take_header(std::string_view line) {
    const std::size_t colon = line.find(':');
    if (line.starts_with("HTTP/")) {  // An interim reply may have come first.
      reply.headers.clear();
      const std::string_view rest = line.substr(std::min(line.find(' '), line.size()));
      reply.status = static_cast<long>(leading_number(without_blanks(rest)).value_or(0));
    } else if (colon != std::string_view::npos) {
      reply.headers.emplace(lower_case(line.substr(0, colon)),
                            without_blanks(line.substr(colon + 1)));
    }
    header_bytes += line.size();
    return header_bytes <= kMostHeaderBytes;
  }

  bool take_body(std::string_view piece) {
    has_stopped = !reply.is_success() || !(*receiver)(reply, piece);
    return !has_stopped;
  }

  Reply reply;
  const Http::Receiver* receiver;
  std::size_t header_bytes = 0;
  bool has_stopped = false;
  std::exception_ptr thrown = {};
};

/// No exception may pass through libcurl.
template <bool (Exchange::*kTake)(std::string_view)>
std::size_t pass_on(char* bytes, std::size_t /*one*/, std::size_t count, void* user) {
  auto& exchange = *static_cast<Exchange*>(user);
  try {
    return (exchange.*kTake)({bytes, count}) ? count : 0;
  } catch (...) {
    exchange.thrown = std::current_exception();
    return 0;
  }
}

}  // namespace

std::optional<std::uint64_t> leading_number(std::string_view text) {
  std::uint64_t number = 0;
  const auto result = std::from_chars(text.data(), text.data() + text.size(), number);
  return result.ec == std::errc() ? std::optional(number) : std::nullopt;
}

std::string_view without_blanks(std::string_view text) {
  constexpr std::string_view kBlanks = " \t\r\n";
  text.remove_prefix(std::min(text.find_first_not_of(kBlanks), text.size()));
  return text.substr(0, text.find_last_not_of(kBlanks) + 1);
}

std::optional<Url> Url::parse(const std::string& text, const Url* base) {
  const std::unique_ptr<CURLU, void (*)(CURLU*)> url(RETAIN_CURL(curl_url)(),
                                                     RETAIN_CURL(curl_url_cleanup));
  const auto go_to = [&](const std::string& address) {
    return RETAIN_CURL(curl_url_set)(url.get(), CURLUPART_URL, address.c_str(), 0) == CURLUE_OK;
  };
  const auto get = [&](CURLUPart part) {
    char* value = nullptr;
    RETAIN_CURL(curl_url_get)(url.get(), part, &value, CURLU_NO_DEFAULT_PORT);
    return take_text(value);
  };
  if ((base != nullptr && !go_to(base->text)) || !go_to(text)) return std::nullopt;
  const std::string scheme = lower_case(get(CURLUPART_SCHEME));
  if (scheme != "http" && scheme != "https") return std::nullopt;
  const std::string port = get(CURLUPART_PORT);
  return Url{get(CURLUPART_URL),
             concat(scheme, "://", lower_case(get(CURLUPART_HOST)), port.empty() ? "" : ":", port)};
}

std::string Url::escape(const std::string& text) {
  return take_text(RETAIN_CURL(curl_easy_escape)(nullptr, text.c_str(), 0));
}

std::string Reply::header(const std::string& name) const {
  const auto found = headers.find(name);
  return found == headers.end() ? "" : found->second;
}

Http::Http(long idle_seconds, const std::string& certificates)
    : handle_(RETAIN_CURL(curl_easy_init)(), RETAIN_CURL(curl_easy_cleanup)) {
  CURL* handle = handle_.get();
  require(handle != nullptr, "libcurl cannot start");
  set_option(handle, CURLOPT_USERAGENT, "retain");
  set_option(handle, CURLOPT_NOSIGNAL, 1L);
  set_option(handle, CURLOPT_SUPPRESS_CONNECT_HEADERS, 1L);  // A proxy's are not the hub's.
  set_option(handle, CURLOPT_BUFFERSIZE, kReceiveBuffer);
  set_option(handle, CURLOPT_CONNECTTIMEOUT, kConnectSeconds);
  set_option(handle, CURLOPT_LOW_SPEED_LIMIT, 1L);
  set_option(handle, CURLOPT_LOW_SPEED_TIME, idle_seconds);
  set_option(handle, CURLOPT_HEADERFUNCTION, &pass_on<&Exchange::take_header>);
  set_option(handle, CURLOPT_WRITEFUNCTION, &pass_on<&Exchange::take_body>);
  if (!certificates.empty()) set_option(handle, CURLOPT_CAINFO, certificates.c_str());
}

Reply Http::request(const Url& url, const std::vector<std::string>& headers,
                    const Receiver& receiver) {
  std::unique_ptr<curl_slist, void (*)(curl_slist*)> list(nullptr,
                                                          RETAIN_CURL(curl_slist_free_all));
  for (const std::string& header : headers) {
    curl_slist* first = RETAIN_CURL(curl_slist_append)(list.get(), header.c_str());
    if (first == nullptr) throw std::bad_alloc();
    if (!list) list.reset(first);
  }
  Exchange exchange = {{url.origin}, &receiver};
  std::array<char, CURL_ERROR_SIZE> reason = {};
  CURL* handle = handle_.get();
  set_option(handle, CURLOPT_URL, url.text.c_str());
  set_option(handle, receiver ? CURLOPT_HTTPGET : CURLOPT_NOBODY, 1L);
  set_option(handle, CURLOPT_HTTPHEADER, list.get());
  set_option(handle, CURLOPT_HEADERDATA, &exchange);
  set_option(handle, CURLOPT_WRITEDATA, &exchange);
  set_option(handle, CURLOPT_ERRORBUFFER, reason.data());
  const CURLcode code = RETAIN_CURL(curl_easy_perform)(handle);
  set_option<char*>(handle, CURLOPT_ERRORBUFFER, nullptr);
  if (exchange.thrown) std::rethrow_exception(exchange.thrown);
  if (!exchange.has_stopped && code != CURLE_OK) {
    exchange.reply.fault = fault_of(code, exchange.reply.status != 0);
    exchange.reply.reason = reason[0] != 0 ? reason.data() : RETAIN_CURL(curl_easy_strerror)(code);
  }
  return exchange.reply;
}

}  // namespace retain::detail
