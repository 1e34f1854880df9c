#include "hub/settings.hpp"

#include <algorithm>
#include <cstdlib>
#include <initializer_list>
#include <system_error>

#include "base/fail.hpp"
#include "base/files/file.hpp"
#include "base/strings/lower_case.hpp"
#include "formats/checkpoint/model_path.hpp"

namespace retain::detail {
namespace {

constexpr std::size_t kLongestToken = 8192;
constexpr std::uint64_t kLongestIdleSeconds = 3600;

struct Variable {
  const char* name = nullptr;
  std::string value = {};
};

Variable first_set(std::initializer_list<const char*> names) {
  for (const char* name : names) {
    const char* value = std::getenv(name);
    if (value != nullptr && !without_blanks(value).empty()) {
      return {name, std::string(without_blanks(value))};
    }
  }
  return {};
}

bool is_true(const Variable& variable) {
  const std::string value = lower_case(variable.value);
  return value == "1" || value == "on" || value == "yes" || value == "true";
}

Url read_endpoint() {
  const Variable given = first_set({"HF_ENDPOINT"});
  auto url = Url::parse(given.name == nullptr ? "https://huggingface.co" : given.value);
  require(url && url->text.find_first_of("?#") == std::string::npos,
          "HF_ENDPOINT must be an address such as https://huggingface.co");
  url->text.erase(url->text.find_last_not_of('/') + 1);
  return *url;
}

void read_token(HubSettings& settings) {
  const Variable given = first_set({"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"});
  const std::optional<std::filesystem::path> path = hub_token_file();
  std::error_code ignored;
  if (given.name != nullptr) {
    settings.token = given.value;
    settings.token_source = given.name;
  } else if (path && std::filesystem::is_regular_file(*path, ignored)) {
    constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
    std::string buffer(2 * kLongestToken, '\0');
    std::string_view text = InputFile(*path).read(buffer);
    if (text.starts_with(kByteOrderMark)) text.remove_prefix(kByteOrderMark.size());
    settings.token = without_blanks(text);
    settings.token_source = path->native();
  }
  // A line break would start a header of its own.
  const auto is_visible = [](char letter) { return letter > ' ' && letter <= '~'; };
  require(settings.token.size() <= kLongestToken && std::ranges::all_of(settings.token, is_visible),
          settings.token_source, " must hold a token alone, as one word of ASCII; copy it again");
}

}  // namespace

HubSettings HubSettings::from_environment() {
  HubSettings settings = {read_endpoint()};
  if (!is_true(first_set({"HF_HUB_DISABLE_IMPLICIT_TOKEN"}))) read_token(settings);
  if (const Variable given = first_set({"HF_HUB_DOWNLOAD_TIMEOUT"}); given.name != nullptr) {
    const std::optional<std::uint64_t> seconds = leading_number(given.value);
    require(seconds.has_value(), given.name, " must be a number of seconds");
    if (*seconds > 0) {
      settings.idle_seconds = static_cast<long>(std::min(*seconds, kLongestIdleSeconds));
    }
  }
  settings.certificates =
      first_set({"SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"}).value;
  return settings;
}

const char* offline_variable() {
  const Variable given = first_set({"HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"});
  return is_true(given) ? given.name : nullptr;
}

}  // namespace retain::detail
