#include "formats/numpy.hpp"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <optional>
#include <system_error>
#include <utility>

#include "base/fail.hpp"
#include "base/strings/counts.hpp"
#include "base/strings/utf8.hpp"
#include "formats/strided.hpp"

namespace retain::detail {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t kLongestHeader = std::size_t{64} << 10;

struct Header {
  std::string_view descr;  ///< The type, without its byte order: "f4".
  bool is_big_endian = false;
  bool is_column_major = false;
  Dims shape;
};

/// Reads a Python literal such as {'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }.
class HeaderParser {
 public:
  HeaderParser(std::string_view text, const std::string& label) : rest_(text), label_(label) {}

  Header parse() {
    std::optional<std::string_view> descr;
    std::optional<bool> is_column_major;
    std::optional<Dims> shape;
    expect(accept("{"));
    while (!accept("}")) {
      const std::string_view key = string();
      expect(accept(":"));
      if (key == "descr") {
        require(!accept("["), label_, " is a structured array, which is not supported");
        descr = string();
      } else if (key == "fortran_order") {
        is_column_major = accept("True");
        expect(*is_column_major || accept("False"));
      } else {
        expect(key == "shape");
        shape = tuple();
      }
      accept(",");
    }
    if (!descr || !is_column_major || !shape) reject();
    const std::size_t order = descr->find_first_of("<>|=") == 0 ? 1 : 0;
    return {descr->substr(order), descr->starts_with('>'), *is_column_major, *shape};
  }

 private:
  [[noreturn]] void reject() const { fail(label_, " has a damaged NumPy header"); }
  void expect(bool condition) const {
    if (!condition) reject();
  }

  bool accept(std::string_view text) {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size()));
    const bool is_there = rest_.starts_with(text);
    if (is_there) rest_.remove_prefix(text.size());
    return is_there;
  }

  std::string_view string() {
    const bool is_single = accept("'");
    expect(is_single || accept("\""));
    const std::size_t end = rest_.find(is_single ? '\'' : '"');
    expect(end != std::string_view::npos);
    return std::exchange(rest_, rest_.substr(end + 1)).substr(0, end);
  }

  Dims tuple() {
    Dims dims;
    expect(accept("("));
    while (!accept(")")) {
      const auto [end, error] = std::from_chars(rest_.begin(), rest_.end(), dims.emplace_back());
      require(error != std::errc::result_out_of_range, label_, " has a shape that is too large");
      expect(error == std::errc());
      rest_.remove_prefix(end - rest_.begin());
      accept("L");  // Python 2 wrote these.
      accept(",");
    }
    return dims;
  }

  std::string_view rest_;
  const std::string& label_;
};

Header read_header(ByteReader& input) {
  require(is_npy(input.rest()), input.label(), " is not in NumPy's .npy format");
  input.take(kNpyMagic.size());
  const int version = input.number<std::uint8_t>();
  require(version >= 1 && version <= 3, input.label(), " is in version ", version,
          " of the .npy format, but only 1 to 3 are supported");
  input.take(1);
  const std::size_t length =
      version == 1 ? input.number<std::uint16_t>() : input.number<std::uint32_t>();
  require(length <= kLongestHeader, input.label(), " has a header of more than ", kLongestHeader,
          " bytes");
  return HeaderParser(input.take(length), input.label()).parse();
}

std::string type_of(std::string_view descr, const std::string& label) {
  // NumPy knows ml_dtypes' bfloat16 only as two bytes of no type.
  constexpr std::array<std::pair<std::string_view, const char*>, 15> kTypes = {
      {{"f8", "F64"},
       {"f4", "F32"},
       {"f2", "F16"},
       {"V2", "BF16"},
       {"bfloat16", "BF16"},
       {"i8", "I64"},
       {"i4", "I32"},
       {"i2", "I16"},
       {"i1", "I8"},
       {"u8", "U64"},
       {"u4", "U32"},
       {"u2", "U16"},
       {"u1", "U8"},
       {"b1", "BOOL"},
       {"c8", "C64"}}};
  for (const auto& [theirs, ours] : kTypes) {
    if (descr == theirs) return ours;
  }
  require(!descr.starts_with('O'), label,
          " is an array of Python objects, which only running a pickle could read; ",
          "save an array of numbers");
  fail(label, " is of NumPy's type ", descr, ", which is not supported");
}

Tensor read_numbers(const Header& header, const SharedBytes& data, const std::string& label) {
  Tensor tensor;
  tensor.label = label;
  tensor.type = type_of(header.descr, label);
  tensor.dims = header.shape;
  tensor.bytes = data.bytes;
  tensor.owner = data.owner;
  tensor.is_mapped = data.is_mapped;
  checked_bytes(tensor);  // So that no stride overflows.

  Dims strides(tensor.dims.size());
  Index stride = 1;
  for (std::size_t i = 0; i < strides.size(); ++i) {
    const std::size_t axis = header.is_column_major ? i : strides.size() - 1 - i;
    strides[axis] = std::exchange(stride, stride * tensor.dims[axis]);
  }
  return StridedTensor(std::move(tensor), std::move(strides), header.is_big_endian).dense();
}

/// "S7" is seven bytes and "U7" seven code points, filled up with zeros.
std::string read_string(const Header& header, ByteReader& input) {
  require(std::ranges::count(header.shape, 1) == std::ssize(header.shape), input.label(),
          " is an array of strings, but only a single string is supported");
  const auto length = parse_number<std::size_t>(header.descr.substr(1));
  if (!length)
    fail(input.label(), " is of NumPy's type ", header.descr, ", which is not supported");
  std::string text;
  if (header.descr[0] == 'S') text = input.take(*length);
  for (std::size_t i = 0; header.descr[0] == 'U' && i < *length; ++i) {
    const auto stored = input.number<std::uint32_t>();
    const auto code =
        static_cast<utf8proc_int32_t>(header.is_big_endian ? __builtin_bswap32(stored) : stored);
    require(utf8proc_codepoint_valid(code), input.label(), " is a string that is not Unicode");
    text += utf8_of(code);
  }
  return text.substr(0, text.find_last_not_of('\0') + 1);
}

void add_array(TensorFile& file, const std::string& name, const SharedBytes& array) {
  ByteReader input(array.bytes, concat(file.path.native(), ": tensor ", name));
  const Header header = read_header(input);
  if (header.descr.starts_with('U') || header.descr.starts_with('S')) {
    file.metadata[name] = read_string(header, input);
  } else {
    file.tensors[name] = read_numbers(header, array.share(input.rest()), input.label());
  }
}

/// macOS leaves "._q.npy" beside "q.npy", in folders and in archives.
bool names_an_array(const fs::path& name) {
  return name.extension() == ".npy" && !name.filename().native().starts_with("._");
}

}  // namespace

TensorFile read_npy(const SharedBytes& file, const fs::path& path) {
  TensorFile arrays;
  arrays.path = path;
  add_array(arrays, path.stem(), file);
  return arrays;
}

TensorFile read_npz(ZipArchive& archive, const fs::path& path) {
  TensorFile arrays;
  arrays.path = path;
  // NumPy does not align the members, so they could not be used in place.
  for (const auto& [name, member] : archive.members()) {
    if (names_an_array(name))
      add_array(arrays, fs::path(name).replace_extension(), archive.copy(name));
  }
  require(!arrays.tensors.empty() || !arrays.metadata.empty(), path.native(),
          " is a zip archive with neither NumPy arrays nor PyTorch tensors in it");
  return arrays;
}

TensorFile read_npy_folder(const fs::path& folder) {
  TensorFile arrays;
  arrays.path = folder;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; entry != end; entry.increment(error)) {
    const fs::path& path = entry->path();
    if (names_an_array(path)) add_array(arrays, path.stem(), SharedBytes::copy_tensors(path));
  }
  require(!error, "cannot list ", folder.native(), ": ", error.message());
  require(!arrays.tensors.empty() || !arrays.metadata.empty(), folder.native(),
          " is a directory with no .npy file in it");
  return arrays;
}

}  // namespace retain::detail
