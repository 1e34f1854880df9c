#include "serve/routes.hpp"

#include <utility>

#include "base/strings/counts.hpp"
#include "base/strings/lower_case.hpp"
#include "serve/embedded.hpp"

namespace retain::serve {
namespace {

/// Bodies up to this size are bounded by the number of connections, and larger ones by their sum.
constexpr std::size_t kSmallBody = std::size_t{64} << 10;
constexpr std::size_t kMostLargeBodyBytes = std::size_t{64} << 20;
/// A hang-up ends such a wait at once.
constexpr double kWaitSeconds = 10;

constexpr const char* kContentPolicy =
    "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for "
    "'script'";

HttpResponse refusal(int status, std::string_view message) {
  return {.status = status, .body = OpenAiApi::error(status, message)};
}

HttpResponse body_too_large() {
  return refusal(413,
                 detail::concat("the body may have ", OpenAiApi::kMostBodyBytes >> 20, " MiB"));
}

HttpResponse whole(OpenAiResponse& response) {
  std::string body;
  while (!response.is_done()) body = response.take(kWaitSeconds);
  return {.status = response.status(), .body = std::move(body)};
}

/// What needs no key.
std::optional<HttpResponse> open_resource(std::string_view path) {
  const auto file = [](const char* type, std::string_view text) {
    return HttpResponse{.type = detail::concat(type, "; charset=utf-8"), .body = std::string(text)};
  };
  if (path == "/") return file("text/html", page_html());
  if (path == "/style.css") return file("text/css", page_style());
  if (path == "/chat.js") return file("text/javascript", page_script());
  if (path == "/health") return HttpResponse{.body = R"({"status":"ok"})"};
  return std::nullopt;
}

HttpResponse wrong_method(const char* allowed) {
  HttpResponse response = refusal(405, detail::concat("this path takes only ", allowed));
  response.headers["Allow"] = allowed;
  return response;
}

class SiteExchange final : public Exchange {
 public:
  SiteExchange(Site& site, Connection& connection) : site_(site), connection_(connection) {}
  SiteExchange(const SiteExchange&) = delete;
  SiteExchange& operator=(const SiteExchange&) = delete;
  ~SiteExchange() override {
    connection_.on_hang_up({});
    site_.large_body_bytes -= charged_bytes_;
  }

  /// Returns whether another may follow.
  bool run() {
    const Connection::Head outcome = connection_.read_head(head_);
    if (outcome == Connection::Head::none) return false;
    if (outcome != Connection::Head::whole) {
      const std::size_t most = Connection::kMostHeadBytes >> 10;
      failure_ = outcome == Connection::Head::too_slow
                     ? too_slow()
                     : refusal(431, detail::concat("the headers may have ", most, " KiB"));
      head_ = "GET / HTTP/1.1\r\n\r\n";  // Something to which the library can respond.
    }
    return site_.carry_out(*this);
  }

  std::string_view head() const override { return head_; }
  bool write(std::string_view bytes) override { return connection_.write(bytes); }
  bool may_go_on() const override { return is_in_step_ && !site_.is_stopping; }

  std::size_t read(std::span<char> buffer) override {
    if (!wants_body_ || failure_) return 0;
    const std::size_t count = connection_.read(buffer);
    if (count == 0 && connection_.is_overdue()) failure_ = too_slow();
    body_bytes_ += count;
    if (count > 0) failure_ = make_room_for(body_bytes_);
    return failure_ ? 0 : count;
  }

  std::optional<HttpResponse> respond_to_head(const HttpRequest& request) override {
    if (failure_) return finished(*failure_);
    is_chunked_ = request.header("transfer-encoding").has_value();
    is_in_step_ = !is_chunked_ && request.header("content-length").value_or("0") == "0";
    if (std::optional<HttpResponse> response = route(request)) return finished(*response);
    wants_body_ = true;
    if (detail::lower_case(request.header("expect").value_or("")) == "100-continue") {
      write("HTTP/1.1 100 Continue\r\n\r\n");
    }
    return std::nullopt;
  }

  HttpResponse respond_to_body(std::string body) override {
    // Versions differ on where a faulty run of chunks ends, so nothing may follow one.
    is_in_step_ = !is_chunked_;
    wants_body_ = false;
    connection_.stop_waiting();
    if (site_.is_stopping) return finished(refusal(503, "the server is stopping"));
    submit(std::exchange(body, {}));
    connection_.on_hang_up([this] { response_->cancel(); });
    if (!response_->is_stream()) return finished(whole(*response_));
    const auto next_part = [this] {
      return response_->is_done() ? std::nullopt : std::optional(response_->take(kWaitSeconds));
    };
    return finished({.type = "text/event-stream",
                     .next_part = next_part,
                     .headers = {{"X-Accel-Buffering", "no"}}});  // For nginx.
  }

  HttpResponse respond_to_failure(int status) override {
    is_in_step_ = false;
    return finished(failure_.value_or(
        refusal(status, status < 500 ? "the request is not valid HTTP, or has a line of over 8 KiB"
                                     : "the server failed")));
  }

 private:
  static HttpResponse too_slow() { return refusal(408, "the request took too long to arrive"); }

  std::optional<HttpResponse> route(const HttpRequest& request) {
    const std::string_view host = request.header("host").value_or("");
    if (!site_.hosts.includes(host)) {
      return refusal(403, "the Host header does not name this server; --allow-host adds a name");
    }
    if (const auto origin = request.header("origin"); origin && !is_same_origin(*origin, host)) {
      return refusal(403, "the Origin header names another site, whose pages may not use this one");
    }
    const std::string_view path = request.path;
    const bool is_get = request.method == "GET" || request.method == "HEAD";
    if (std::optional<HttpResponse> open = open_resource(path)) {
      return is_get ? *open : wrong_method("GET, HEAD");
    }
    const auto tenant = site_.keys.find(request.header("authorization").value_or(""));
    if (!tenant)
      return refusal(401, "the key is missing or wrong; send 'Authorization: Bearer KEY'");
    tenant_ = site_.keys.tenants()[*tenant];

    is_chat_ = path == "/v1/chat/completions";
    if (is_chat_ || path == "/v1/completions") {
      return request.method == "POST" ? screen_body(request) : wrong_method("POST");
    }
    constexpr std::string_view kModel = "/v1/models/";
    if (path != "/metrics" && path != "/v1/models" && !path.starts_with(kModel)) {
      return refusal(404,
                     "there is no such path; the API is /v1/chat/completions, "
                     "/v1/completions and /v1/models");
    }
    if (!is_get) return wrong_method("GET, HEAD");
    if (path == "/metrics") return metrics(*tenant);
    OpenAiResponse models = site_.api.models(path.substr(std::min(path.size(), kModel.size())));
    return whole(models);
  }

  HttpResponse metrics(std::size_t tenant) const {
    // The counts would tell one tenant of the others' prompts.
    if (tenant != 0) return refusal(403, "only the first key may read the metrics");
    return {.type = "text/plain; version=0.0.4; charset=utf-8",
            .body = format_metrics(site_.counts, site_.scheduler.statistics(),
                                   site_.cache.statistics())};
  }

  std::optional<HttpResponse> screen_body(const HttpRequest& request) {
    if (request.header("content-encoding").value_or("identity") != "identity") {
      return refusal(415, "the body may not be compressed");
    }
    const std::optional<std::string_view> length = request.header("content-length");
    if (is_chunked_) {
      if (!length && detail::lower_case(*request.header("transfer-encoding")) == "chunked")
        return {};
      return refusal(400, "Transfer-Encoding must be chunked, and go without Content-Length");
    }
    if (!length) return refusal(411, "the request needs a JSON body, and its Content-Length");
    if (length->empty() || length->find_first_not_of("0123456789") != std::string_view::npos) {
      return refusal(400, "Content-Length must be one whole number");
    }
    const auto bytes = detail::parse_number<std::size_t>(*length);
    return bytes ? make_room_for(*bytes) : body_too_large();
  }

  /// A refusal, if there is none.
  std::optional<HttpResponse> make_room_for(std::size_t body_bytes) {
    if (body_bytes > OpenAiApi::kMostBodyBytes) return body_too_large();
    if (body_bytes <= std::max(kSmallBody, charged_bytes_)) return std::nullopt;
    const std::size_t more = body_bytes - charged_bytes_;
    if (site_.large_body_bytes.fetch_add(more) + more > kMostLargeBodyBytes) {
      site_.large_body_bytes -= more;
      return refusal(429, "too many large requests are in progress; try again");
    }
    charged_bytes_ = body_bytes;
    return std::nullopt;
  }

  void submit(const std::string& body) {
    std::unique_lock turn(site_.large_body_turn, std::defer_lock);
    if (body.size() > kSmallBody) turn.lock();
    response_ = is_chat_ ? site_.api.chat(body, tenant_) : site_.api.completions(body, tenant_);
  }

  HttpResponse finished(HttpResponse response) {
    ++site_.counts.responses.at(response.status);
    response.headers.insert({{"Cache-Control", "no-store"},
                             {"Content-Security-Policy", kContentPolicy},
                             {"Cross-Origin-Resource-Policy", "same-origin"},
                             {"X-Content-Type-Options", "nosniff"}});
    if (response.status == 401) response.headers["WWW-Authenticate"] = "Bearer";
    if (response.status == 429) response.headers["Retry-After"] = "1";
    return response;
  }

  Site& site_;
  Connection& connection_;
  std::string head_;
  std::string tenant_;
  bool is_chat_ = false;
  bool is_chunked_ = false;
  bool wants_body_ = false;
  bool is_in_step_ = false;     ///< Whether the next byte from the client starts another request.
  std::size_t body_bytes_ = 0;  ///< As they were sent, with the framing of any chunks.
  std::size_t charged_bytes_ = 0;        ///< To Site::large_body_bytes.
  std::optional<HttpResponse> failure_;  ///< Why the request could not be read.
  std::optional<OpenAiResponse> response_;
};

}  // namespace

void serve_connection(Site& site, Connection& connection) noexcept {
  ++site.counts.connections;
  try {
    while (SiteExchange(site, connection).run()) {
    }
    connection.linger();
  } catch (const std::exception&) {
    connection.drop();  // Memory has run out, perhaps in the middle of a response.
  }
  --site.counts.connections;
}

}  // namespace retain::serve
