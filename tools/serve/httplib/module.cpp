// All that uses cpp-httplib. It is a module of its own, which uses nothing else of ours.
#include <httplib.h>
#include <strings.h>

#include <algorithm>
#include <cctype>
#include <utility>

#include "serve/exchange.hpp"

namespace retain::serve {
namespace {

/// Before any hook can stop them, earlier versions match `Range` with a regular expression that
/// takes a frame of stack for each character. Nothing here is served in ranges.
std::string without_ranges(std::string_view head) {
  constexpr std::string_view kName = "range";
  std::string kept;
  while (!head.empty()) {
    const std::string_view line = head.substr(0, std::min(head.find('\n'), head.size() - 1) + 1);
    if (line.size() < kName.size() || strncasecmp(line.data(), kName.data(), kName.size()) != 0) {
      kept += line;
    }
    head.remove_prefix(line.size());
  }
  return kept;
}

// Which of these are virtual depends on the version.
// NOLINTBEGIN(modernize-use-override)
class ExchangeStream final : public httplib::Stream {
 public:
  explicit ExchangeStream(Exchange& exchange)
      : exchange_(exchange), head_(without_ranges(exchange.head())) {}

  ssize_t read(char* data, std::size_t size) {
    const bool is_in_head = done_ < head_.size();
    const std::size_t count =
        is_in_head ? head_.copy(data, size, done_) : exchange_.read({data, size});
    if (is_in_head) done_ += count;
    return count > 0 ? static_cast<ssize_t>(count) : -1;
  }
  ssize_t write(const char* data, std::size_t size) {
    return exchange_.write({data, size}) ? static_cast<ssize_t>(size) : -1;
  }

  bool is_readable() const { return true; }
  bool is_writable() const { return true; }
  bool wait_readable() const { return true; }
  bool wait_writable() const { return true; }
  void get_remote_ip_and_port(std::string& /*ip*/, int& /*port*/) const {}
  void get_local_ip_and_port(std::string& /*ip*/, int& /*port*/) const {}
  socket_t socket() const { return INVALID_SOCKET; }
  time_t duration() const { return 0; }

 private:
  Exchange& exchange_;
  std::string head_;
  std::size_t done_ = 0;
};
// NOLINTEND(modernize-use-override)

class OneRequest final : httplib::Server {
 public:
  explicit OneRequest(Exchange& exchange) : exchange_(exchange) {
    svr_sock_ = 0;  // Without a socket it takes itself to be stopping, and sends no stream.
    using httplib::Request, httplib::Response;
    set_pre_routing_handler([this](const Request&, Response& response) {
      return answer(response, exchange_.respond_to_head(request_));
    });
    Post(".*", [this](const Request&, Response& response, const httplib::ContentReader& read_body) {
      std::string body;
      const bool is_whole = read_body([&](const char* data, std::size_t size) {
        body.append(data, size);
        return true;
      });
      answer(response, is_whole ? exchange_.respond_to_body(std::move(body))
                                : exchange_.respond_to_failure(400));
    });
    set_exception_handler([](const Request&, Response& response, const std::exception_ptr&) {
      response.status = 500;
    });
    set_error_handler(HandlerWithResponse([this](const Request&, Response& response) {
      if (!response.body.empty()) return HandlerResponse::Unhandled;
      return answer(response, exchange_.respond_to_failure(response.status));
    }));
    set_post_routing_handler([this](const Request&, Response& response) {
      response.headers.erase("Keep-Alive");
      response.headers.erase("Accept-Ranges");
      if (!exchange_.may_go_on() || is_old_client_) {
        response.headers.erase("Connection");
        response.set_header("Connection", "close");
      }
      closes_ = response.get_header_value("Connection") == "close";
    });
  }
  ~OneRequest() override { svr_sock_ = INVALID_SOCKET; }

  bool carry_out() {
    ExchangeStream stream(exchange_);
    bool has_closed = false;
    const bool is_sent = process(*this, stream, has_closed);
    return is_sent && !has_closed && !closes_;
  }

 private:
  template <class Self>
  static bool process(Self& self, httplib::Stream& stream, bool& has_closed) {
    const std::function<void(httplib::Request&)> prepare = [&](httplib::Request& request) {
      self.take_headers(request);
    };
    if constexpr (requires { self.process_request(stream, false, has_closed, prepare); }) {
      return self.process_request(stream, false, has_closed, prepare);
    } else {
      return self.process_request(stream, "", 0, "", 0, false, has_closed, prepare);
    }
  }

  /// The library keeps only those that frame the body, so that it unpacks, compresses, upgrades and
  /// parses nothing.
  void take_headers(httplib::Request& request) {
    request_ = {request.method, request.path, {}};
    is_old_client_ = request.version == "HTTP/1.0";
    for (const auto& [given, value] : std::exchange(request.headers, {})) {
      std::string name = given;
      for (char& letter : name) letter = std::tolower(static_cast<unsigned char>(letter));
      if (name == "content-length" || name == "transfer-encoding" || name == "connection") {
        request.headers.emplace(name, value);
      }
      const auto [place, is_new] = request_.headers.emplace(name, value);
      if (!is_new) place->second.append(",").append(value);
    }
  }

  HandlerResponse answer(httplib::Response& response, std::optional<HttpResponse> given) const {
    if (!given) return HandlerResponse::Unhandled;
    response.status = given->status;
    for (const auto& [name, value] : given->headers) response.set_header(name, value);
    if (!given->next_part) {
      response.set_header("Content-Type", given->type);
      response.body = std::move(given->body);
      return HandlerResponse::Handled;
    }
    const auto provide = [next_part = given->next_part](std::size_t, httplib::DataSink& sink) {
      const std::optional<std::string> part = next_part();
      if (!part) sink.done();
      // To the library, an empty part would be the end.
      return !part || part->empty() || sink.write(part->data(), part->size());
    };
    if (is_old_client_) {
      response.set_content_provider(given->type, provide);
    } else {
      response.set_chunked_content_provider(given->type, provide);
    }
    return HandlerResponse::Handled;
  }

  Exchange& exchange_;
  HttpRequest request_;
  bool is_old_client_ = false;  ///< HTTP/1.0, as nginx speaks by default, has no chunks.
  bool closes_ = true;
};

}  // namespace

extern "C" __attribute__((visibility("default"))) bool retain_carry_out(Exchange& exchange) {
  return OneRequest(exchange).carry_out();
}

}  // namespace retain::serve
