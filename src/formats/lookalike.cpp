#include "formats/lookalike.hpp"

#include <algorithm>
#include <array>

#include "base/fail.hpp"
#include "formats/c_array.hpp"

namespace retain::detail {
namespace {

using namespace std::string_view_literals;

constexpr const char* kUtf16 = "is UTF-16 text; save it as UTF-8, or convert it with iconv";
constexpr const char* kUtf32 = "is UTF-32 text; save it as UTF-8, or convert it with iconv";

struct Lookalike {
  std::string_view start;
  const char* complaint;
};

constexpr auto kLookalikes = std::to_array<Lookalike>({
    {"version https://git-lfs", "is a Git LFS pointer; run 'git lfs pull' to get the real file"},
    {"GGUF", "is a GGUF file, which is llama.cpp's format; get the model as safetensors"},
    {kCArrayStart, "is a model as a C array; compile it into a program, or name its source"},
    {"PK\3\4", "is a zip archive (PyTorch or NumPy), but only safetensors will do here"},
    {"\x93NUMPY", "is a NumPy file, but only safetensors will do here"},
    {"\x1F\x8B\x08", "is compressed with gzip; unpack it first"},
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

}  // namespace

void refuse_lookalike(std::string_view bytes, const std::string& name) {
  for (const auto& [start, complaint] : kLookalikes) {
    require(!bytes.starts_with(start), name, " ", complaint);
  }
  require(!is_web_page(bytes), name, " is a web page; download the file itself, by its raw link");
}

}  // namespace retain::detail
