// retain's side of racer.hpp, through the public API and with its defaults.
#include <span>
#include <stdexcept>

#include "racer.hpp"
#include "retain/inspect.hpp"
#include "retain/stream.hpp"

namespace {

class RetainRacer {
 public:
  RetainRacer(const std::string& path, int threads, int length)
      : context_({.threads = threads}), stream_(retain::Model::load(path)) {
    stream_.reserve_tokens(length);
  }

  retain::Index vocabulary() const { return stream_.model().info().vocabulary; }
  void reset() { stream_.reset(); }
  void feed(std::span<const retain::Token> tokens) { stream_.feed(context_, tokens); }

  /// `bytes N` gives what a step must read after N tokens.
  double other(const std::string& order, const std::string& tokens) const {
    if (order != "bytes") throw std::invalid_argument("there is no order " + order);
    return static_cast<double>(retain::bytes_per_step(stream_, 1, std::stoi(tokens)));
  }

 private:
  retain::Context context_;
  retain::Stream stream_;
};

}  // namespace

int main(int argc, char** argv) { return race<RetainRacer>(argc, argv); }
