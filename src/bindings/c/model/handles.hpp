// What the handles of retain::model hold, and how files and buffers cross the boundary.
#pragma once

#include <algorithm>
#include <filesystem>
#include <memory>
#include <utility>
#include <vector>

#include "bindings/c/core/handles.hpp"
#include "retain/sampler.hpp"
#include "retain/state_file.hpp"

struct retain_model : retain::c::Handle<retain::c::Kind::model> {
  retain::Model model;
};

struct retain_sampler : retain::c::Handle<retain::c::Kind::sampler> {
  retain::Sampler sampler;
  retain::Index vocabulary;
};

struct retain_stream : retain::c::Handle<retain::c::Kind::stream> {
  retain_stream(retain::Stream made, const retain::StreamOptions& chosen, bool placed)
      : stream(std::move(made)), options(chosen), is_placed(placed) {}

  retain::Stream stream;
  retain::StreamOptions options;
  bool is_placed;
  /// What came with a loaded state, to be saved again. Null if nothing did.
  std::shared_ptr<const retain::StreamExtras> loaded = {};
  /// Since then. Only a mark, as a step must not free memory.
  bool has_moved = false;
};

namespace retain::c {

inline std::span<const Token> checked_tokens(const Token* tokens, std::size_t count,
                                             Index vocabulary) {
  const std::span<const Token> all = array(tokens, count, "tokens");
  for (std::size_t i = 0; i < count; ++i) {
    require(all[i] >= 0 && all[i] < vocabulary, "tokens[", i, "] is ", all[i],
            ", which is outside the model's vocabulary of ", vocabulary);
  }
  return all;
}

inline std::string_view to_text(const char* text, std::size_t length, const char* name = "text") {
  return {array(text, length, name).data(), length};
}

StreamOptions to_stream_options(const retain_stream_options& given);
/// For a stream that lies inside another handle.
StreamOptions to_inner_stream_options(const retain_stream_options* given);

/// Leaves what lies in the caller's memory there.
inline void assign(retain_stream& to, const Stream& from) {
  const bool fits =
      &to.stream.model().info() == &from.model().info() && to.stream.bytes() == from.bytes();
  require(!to.is_placed || fits,
          "a stream in the caller's memory cannot take up another mask, or another size");
  to.stream = from;
}

/// `sampler`, with all the memory that it will need for this vocabulary.
Sampler prepared(const Sampler& sampler, Index vocabulary);

/// Blames the argument `name` for whatever goes wrong in `use`.
template <class Use>
auto with_data(const char* name, const Use& use) {
  try {
    return use();
  } catch (const Error& error) {
    throw BadData(concat(name, ": ", error.what()));
  } catch (const std::filesystem::filesystem_error& error) {
    throw BadData(concat(name, ": ", error.what()));
  }
}

template <class Use>
auto with_path(const char* path, const Use& use) {
  require(at(path, "path") != '\0', "path is empty");
  return with_data("path", [&] { return use(std::filesystem::path(path)); });
}

template <class Use>
auto with_bytes(const void* bytes, std::size_t size, const Use& use) {
  const auto buffer = array(&at(static_cast<const std::byte*>(bytes), "bytes"), size, "bytes");
  return with_data("bytes", [&] { return use(buffer); });
}

/// Reports the size of `from`, and copies it unless the caller asks only for that.
template <class T>
void fill(const std::vector<T>& from, std::span<T> to, const char* name, std::size_t& size) {
  size = from.size();
  if (to.data() == nullptr) return;
  if (to.size() < from.size()) {
    throw TooSmall(concat(name, " has a capacity of ", to.size(), ", but needs ", from.size()));
  }
  std::ranges::copy(from, to.begin());
}

inline void fill_bytes(const std::vector<std::byte>& saved, void* bytes, std::size_t capacity,
                       std::size_t* size) {
  fill(saved, array(static_cast<std::byte*>(bytes), capacity, "bytes"), "bytes", at(size, "size"));
}

}  // namespace retain::c
