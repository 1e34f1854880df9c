// Python's pickle format, protocols 2 to 5, read as plain data. Nothing is imported and nothing is
// called: a global is only a name, and a call only a record of what would have been called.
#pragma once

#include <cstdint>
#include <deque>
#include <string>
#include <string_view>
#include <vector>

#include "formats/bytes.hpp"
#include "retain/types.hpp"

namespace retain::detail {

/// Values may share others and form cycles, so whatever walks them must bound its own work.
struct PickleValue {
  enum class Kind : std::uint8_t {
    none,
    other,       ///< As a number past 64 bits.
    integer,     ///< `integer`. False and True are 0 and 1.
    real,        ///< `real`.
    string,      ///< `text`, for bytes too.
    sequence,    ///< A tuple, list or set of `items`.
    dict,        ///< `items` has keys and values in turn.
    global,      ///< The name `text` in the module `first->text`.
    call,        ///< `first` on the arguments `second`, with `items` that were then put into it.
    persistent,  ///< A reference, `first`, to something outside the pickle.
  };

  Kind kind = Kind::other;
  Index integer = 0;
  double real = 0;
  std::string_view text = {};
  const PickleValue* first = nullptr;
  const PickleValue* second = nullptr;
  std::vector<const PickleValue*> items = {};
  const PickleValue* state = nullptr;  ///< The attributes that an object was given, if any.
};

class Pickle {
 public:
  /// Reads one pickle, and leaves `input` after it. The bytes must outlive this.
  explicit Pickle(ByteReader& input);
  Pickle(const Pickle&) = delete;
  Pickle& operator=(const Pickle&) = delete;

  const PickleValue& root() const { return *root_; }
  /// All that were made, whether or not the root leads to them.
  const std::deque<PickleValue>& values() const { return values_; }

 private:
  std::deque<PickleValue> values_;
  const PickleValue* root_;
};

}  // namespace retain::detail
