#include "io/lookalike.hpp"

#include <algorithm>
#include <array>

#include "core/fail.hpp"

namespace retain::detail {
namespace {

using namespace std::string_view_literals;

constexpr const char* kUtf16 = "is UTF-16 text; save it as UTF-8, or convert it with iconv";
constexpr const char* kUtf32 = "is UTF-32 text; save it as UTF-8, or convert it with iconv";
constexpr std::string_view kGzipMark = "\x1F\x8B\x08";
constexpr const char* kGzip = "is compressed with gzip; unpack it first";

struct Lookalike {
  std::string_view start;
  const char* complaint;
};

constexpr auto kLookalikes = std::to_array<Lookalike>({
    {"version https://git-lfs", "is a Git LFS pointer; run 'git lfs pull' to get the real file"},
    {"GGUF", "is a GGUF file, which is llama.cpp's format; get the model as safetensors"},
    {"PK\3\4", "is a zip archive (PyTorch or NumPy), but only safetensors will do here"},
    {"\x93NUMPY", "is a NumPy file, but only safetensors will do here"},
    {kGzipMark, kGzip},
    {"\0\0\0\0\0\0\0\0\0"sv, "starts with zeros, as an unfinished download does; get it again"},
    {"\xFF\xFE\0\0"sv, kUtf32},
    {"\0\0\xFE\xFF"sv, kUtf32},
    {"{\0\0\0"sv, kUtf32},
    {"\xFF\xFE", kUtf16},
    {"\xFE\xFF", kUtf16},
    {"{\0"sv, kUtf16},
    {"\0{"sv, kUtf16},
});

bool is_web_page(std::string_view bytes) {
  bytes.remove_prefix(std::min(bytes.find_first_not_of(" \t\r\n"), bytes.size()));
  const auto starts_with = [&](std::string_view start) { return bytes.starts_with(start); };
  return std::ranges::any_of(std::array{"<!DOCTYPE", "<!doctype", "<html", "<HTML"}, starts_with);
}

/// How many of the whole `width`-byte units in `bytes` are ASCII text, with that byte at `low`.
std::size_t ascii_units(std::string_view bytes, std::size_t width, std::size_t low) {
  std::size_t count = 0;
  for (; bytes.size() >= width; bytes.remove_prefix(width)) {
    const char byte = bytes[low];
    const bool is_text = (byte >= ' ' && byte <= '~') || (byte >= '\t' && byte <= '\r');
    const auto zeros = static_cast<std::size_t>(std::ranges::count(bytes.substr(0, width), '\0'));
    if (is_text && zeros == width - 1) ++count;
  }
  return count;
}

/// A mark alone could be two stray bytes, so it needs an ASCII character too, such as a line break.
/// Without a mark it takes a run of them.
bool is_wide(std::string_view bytes, std::string_view mark, std::size_t low) {
  constexpr std::size_t kRun = 8;
  const std::size_t width = mark.size();
  return bytes.starts_with(mark) ? ascii_units(bytes, width, low) > 0
                                 : ascii_units(bytes.substr(0, kRun * width), width, low) == kRun;
}

}  // namespace

void refuse_lookalike(std::string_view bytes, const std::string& name) {
  for (const auto& [start, complaint] : kLookalikes) {
    require(!bytes.starts_with(start), name, " ", complaint);
  }
  require(!is_web_page(bytes), name, " is a web page; download the file itself, by its raw link");
}

void refuse_encoded_text(std::string_view bytes, const std::string& name) {
  require(!bytes.starts_with(kGzipMark), name, " ", kGzip);
  require(!is_wide(bytes, "\xFF\xFE\0\0"sv, 0) && !is_wide(bytes, "\0\0\xFE\xFF"sv, 3), name, " ",
          kUtf32);
  require(!is_wide(bytes, "\xFF\xFE", 0) && !is_wide(bytes, "\xFE\xFF", 1), name, " ", kUtf16);
}

}  // namespace retain::detail
