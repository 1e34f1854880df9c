// A converted model as a source file or a header, for C and C++ alike.
#pragma once

#include <string>
#include <string_view>

#include "retain/types.hpp"

namespace retain::detail {

/// The first line of such a file.
constexpr std::string_view kCArrayStart = "/* A model as an array, from `retain convert`. */";

/// An identifier that ends in "model", and so is no keyword and nothing of the C library's.
std::string symbol_for(std::string_view any_name);

/// The text around and of the bytes. No part of it but the symbol comes from the user.
class CArrayText {
 public:
  /// Throws Error unless `symbol` is an identifier that a program may define. A header's array is
  /// static.
  CArrayText(std::string symbol, bool is_header);

  std::string opening(Index bytes) const;
  /// Of the next bytes.
  std::string elements(std::string_view bytes);
  std::string closing() const;

 private:
  std::string symbol_;
  bool is_header_;
  Index written_ = 0;
};

}  // namespace retain::detail
