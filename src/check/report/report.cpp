#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/fail.hpp"
#include "check/report/format.hpp"

namespace retain {

using detail::concat;

bool Report::passed() const { return !failed() && !diagnosis; }

bool Report::failed() const {
  return std::ranges::count(checks, Verdict::fail, &Check::status) > 0;
}

std::string Report::summary() const {
  const Index failures = std::ranges::count(checks, Verdict::fail, &Check::status);
  const Index skips = std::ranges::count(checks, Verdict::skip, &Check::status);
  const Index run = std::ssize(checks) - skips;
  if (failures == 0 && diagnosis) {
    return "No check failed, but that proves nothing: this input cannot tell right from wrong.";
  }
  return concat(failures == 0 ? concat("All ", run, " checks pass")
                              : concat(failures, " of ", run, " checks failed"),
                skips == 0 ? "" : concat("; ", skips, skips == 1 ? " was" : " were", " skipped"),
                ".");
}

std::string Report::json() const {
  using Json = nlohmann::ordered_json;
  Json all = {{"passed", passed()}, {"failed", failed()}, {"subject", subject}};
  if (diagnosis) {
    const std::optional<Place>& first = diagnosis->first;
    all["diagnosis"] = {
        {"first",
         first ? Json{{"stream", first->stream}, {"head", first->head}, {"token", first->token}}
               : Json()},
        {"cause", diagnosis->cause},
        {"causes", diagnosis->causes},
        {"explanation", diagnosis->explanation},
        {"fitted", Json::array()}};
    for (const auto& [name, stated, fitted] : diagnosis->fitted) {
      all["diagnosis"]["fitted"].push_back(
          {{"name", name}, {"stated", stated}, {"fitted", fitted}});
    }
  }
  all["checks"] = Json::array();
  all["measurements"] = Json::array();
  all["notes"] = notes;
  for (const Check& check : checks) {
    all["checks"].push_back(
        {{"name", check.name},
         {"status", detail::name_of(check.status)},
         {"error", check.error},
         {"tolerance", check.tolerance},
         {check.status == Verdict::skip ? "reason" : "against", check.against}});
  }
  for (const auto& [name, value, meaning] : measurements) {
    all["measurements"].push_back({{"name", name}, {"value", value}, {"meaning", meaning}});
  }
  return all.dump(-1, ' ', false, Json::error_handler_t::replace);
}

}  // namespace retain
