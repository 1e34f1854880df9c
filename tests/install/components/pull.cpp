#include <retain/error.hpp>
#include <retain/pull.hpp>
#include <string_view>

namespace {

struct Silent : retain::PullObserver {
  void show(std::string_view, std::uint64_t, std::uint64_t) override {}
  void warn(std::string_view) override {}
};

}  // namespace

int main() {
  try {
    Silent observer;
    retain::pull_model("no name", observer);  // Refused before any request.
    return 1;
  } catch (const retain::Error& error) {
    return std::string_view(error.what()).find("OWNER/NAME") != std::string_view::npos ? 0 : 1;
  }
}
