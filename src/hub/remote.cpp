// A file is at ENDPOINT/OWNER/NAME/resolve/REVISION/FILE. The reply names the commit in
// X-Repo-Commit, and the file's checksum in ETag. Where it redirects to a store, whose own ETag
// means something else, it gives X-Linked-Etag and X-Linked-Size.
#include "hub/remote.hpp"

#include <algorithm>
#include <chrono>
#include <thread>
#include <utility>

#include "base/fail.hpp"
#include "base/strings/lower_case.hpp"
#include "hub/refusal.hpp"

namespace retain::detail {
namespace {

constexpr int kMostRedirects = 10;
constexpr int kMostRetries = 5;
/// A hub that has never answered is more likely out of reach than busy.
constexpr int kMostRetriesUnanswered = 1;
constexpr std::chrono::milliseconds kFirstDelay{500};
constexpr std::uint64_t kLongestDelaySeconds = 300;

bool is_hexadecimal(std::string_view text, std::size_t digits) {
  return text.size() == digits && text.find_first_not_of("0123456789abcdef") == std::string::npos;
}

/// Empty if `etag` is not of a checksum's form.
std::string checksum_in(std::string_view etag) {
  if (etag.starts_with("W/")) etag.remove_prefix(2);
  std::string text = lower_case(etag);
  std::erase(text, '"');
  return is_hexadecimal(text, 64) || is_hexadecimal(text, 40) ? text : "";
}

bool may_pass(const Reply& reply) {
  if (reply.fault != Reply::Fault::none) return reply.fault != Reply::Fault::untrusted;
  return reply.status == 408 || reply.status == 429 || (reply.status >= 500 && reply.status != 501);
}

/// Where the body of a successful reply starts in the file.
std::optional<std::uint64_t> first_byte(const Reply& reply) {
  if (reply.status == 200) return 0;
  const std::string range = reply.header("content-range");
  return range.starts_with("bytes ") ? leading_number(range.substr(6)) : std::nullopt;
}

Reply interrupted(Reply reply, const char* reason) {
  reply.fault = Reply::Fault::interrupted;
  reply.reason = reason;
  return reply;
}

}  // namespace

Remote::Remote(RepositoryName name, PullObserver& observer)
    : name_(std::move(name)),
      observer_(observer),
      settings_(HubSettings::from_environment()),
      http_(settings_.idle_seconds, settings_.certificates),
      asked_revision_(name_.revision),
      commit_(is_hexadecimal(name_.revision, 40) ? name_.revision : "") {}

Reply Remote::follow(const std::string& file, std::vector<std::string> headers,
                     const Http::Receiver& receiver,
                     const std::function<bool(const Reply&)>& ends_here) {
  const Url& hub = settings_.endpoint;
  Url url = {concat(hub.text, "/", name_.repository, "/resolve/", Url::escape(asked_revision_), "/",
                    Url::escape(file)),
             hub.origin};
  headers.emplace_back("Accept-Encoding: identity");
  for (int redirects = 0; redirects <= kMostRedirects; ++redirects) {
    std::vector<std::string> sent = headers;
    if (url.origin == hub.origin && !settings_.token.empty()) {
      sent.push_back("Authorization: Bearer " + settings_.token);
    }
    Reply reply = http_.request(url, sent, receiver);
    has_answered_ = has_answered_ || reply.status != 0;
    if (reply.fault != Reply::Fault::none || !reply.is_redirect() || ends_here(reply)) return reply;
    const std::optional<Url> next = Url::parse(reply.header("location"), &url);
    require(next.has_value(), reply.origin, " redirects ", file,
            " to what is no http or https address; check HF_ENDPOINT");
    url = *next;
  }
  fail(hub.origin, " redirects ", file, " more than ", kMostRedirects, " times; check HF_ENDPOINT");
}

Reply Remote::describe(const std::string& file) {
  for (int failures = 0;; ++failures) {
    std::map<std::string, std::string> first_said;
    const auto gather = [&](const Reply& redirect) {
      for (const char* name : {"x-repo-commit", "x-linked-etag", "x-linked-size"}) {
        if (redirect.headers.contains(name)) first_said.emplace(name, redirect.header(name));
      }
      const std::string checksum = checksum_in(redirect.header("etag"));
      if (!checksum.empty()) first_said.emplace("x-linked-etag", checksum);
      // A store's address may be signed for GET alone.
      return first_said.contains("x-linked-etag") &&
             (first_said.contains("x-linked-size") ||
              !redirect.header("location").starts_with('/'));
    };
    Reply reply = follow(file, {}, {}, gather);
    if (reply.fault == Reply::Fault::none && !may_pass(reply)) {
      if (reply.is_redirect()) reply.headers.erase("content-length");
      first_said.merge(reply.headers);
      reply.headers = std::move(first_said);
      return reply;
    }
    wait_to_retry(reply, file, failures);
  }
}

void Remote::hold_to_commit(const std::string& file, const std::string& commit) {
  if (commit.empty()) return;
  require(is_commit(commit), settings_.endpoint.origin,
          " gives an X-Repo-Commit that is no commit's id; check HF_ENDPOINT");
  require(commit_.empty() || commit == commit_, settings_.endpoint.origin, " offers ", file,
          " from the commit ", commit, ", and not from ", commit_, "; run this again");
  commit_ = commit;
  if (has_found_a_file_ || asked_revision_ == commit_) return;
  // A branch may move while we download, but a mirror may know the files by no other name.
  asked_revision_ = commit_;
  if (describe(file).status >= 400) asked_revision_ = name_.revision;
}

std::optional<RemoteFile> Remote::find(const std::string& file) {
  Reply reply = describe(file);
  if (reply.status == 404) {
    if (reply.header("x-error-code") == "EntryNotFound") absent_files_.push_back(file);
    last_absence_ = std::move(reply);
    return std::nullopt;
  }
  if (!reply.is_success() && !reply.is_redirect()) refuse(reply, file);
  hold_to_commit(file, reply.header("x-repo-commit"));
  has_found_a_file_ = true;

  const auto either = [&](const char* name, const char* otherwise) {
    return reply.header(reply.headers.contains(name) ? name : otherwise);
  };
  return RemoteFile{file, leading_number(either("x-linked-size", "content-length")),
                    checksum_in(either("x-linked-etag", "etag"))};
}

RemoteFile Remote::get(const std::string& file) {
  std::optional<RemoteFile> found = find(file);
  if (!found) refuse(last_absence_, file);
  return *found;
}

void Remote::download(const RemoteFile& file, PartialFile& partial,
                      const std::function<void()>& on_growth) {
  const std::uint64_t most = file.size.value_or(file.most_bytes);
  // Only bytes beyond this count as progress, or a server that ignores Range could keep us for
  // ever.
  std::uint64_t furthest = partial.size();
  for (int failures = 0;; ++failures) {
    if (file.checksum.empty() || partial.size() > most) partial.cut_to(0);
    if (partial.size() == file.size) return;
    bool has_begun = false;
    bool is_misplaced = false;
    const auto receive = [&](const Reply& reply, std::string_view piece) {
      if (!std::exchange(has_begun, true)) {
        const std::optional<std::uint64_t> start = first_byte(reply);
        is_misplaced = !start || *start > partial.size();
        if (is_misplaced) return false;
        partial.cut_to(*start);
      }
      partial.append(piece);
      on_growth();
      return partial.size() <= most;
    };
    std::vector<std::string> headers;
    if (partial.size() > 0) headers.push_back(concat("Range: bytes=", partial.size(), "-"));
    Reply reply = follow(file.name, headers, receive, [](const Reply&) { return false; });
    if (partial.size() > most) return;
    if (is_misplaced || reply.status == 416) {
      partial.cut_to(0);
      reply = interrupted(reply, "it does not send the part that is asked for");
    } else if (reply.fault == Reply::Fault::none && reply.is_success()) {
      if (partial.size() == file.size.value_or(partial.size())) return;
      reply = interrupted(reply, "it ends too soon");
    }
    if (partial.size() > furthest) failures = 0;
    furthest = std::max(furthest, partial.size());
    wait_to_retry(reply, file.name, failures);
  }
}

void Remote::wait_to_retry(const Reply& reply, const std::string& file, int failures) {
  const std::optional<std::uint64_t> requested = requested_delay(reply);
  const bool is_out_of_reach = !has_answered_ && reply.fault == Reply::Fault::unreachable;
  if (!may_pass(reply) || requested > kLongestDelaySeconds ||
      failures >= (is_out_of_reach ? kMostRetriesUnanswered : kMostRetries)) {
    refuse(reply, file);
  }
  const std::chrono::milliseconds delay =
      requested ? std::chrono::seconds(*requested) : kFirstDelay * (1 << failures);
  observer_.show(concat("trying again in ", static_cast<double>(delay.count()) / 1000, " s"), 0, 0);
  std::this_thread::sleep_for(delay);
}

void Remote::refuse_repository() const { refuse(last_absence_, ""); }

void Remote::refuse(const Reply& reply, const std::string& file) const {
  fail(explain_refusal(reply, settings_, name_, has_found_a_file_ ? file : ""));
}

}  // namespace retain::detail
