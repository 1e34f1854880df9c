#include "import/convert.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/fail.hpp"
#include "base/files/hash.hpp"
#include "base/names.hpp"
#include "formats/c_array.hpp"
#include "import/checkpoint.hpp"
#include "import/converted.hpp"
#include "import/dialects/own.hpp"
#include "model/build.hpp"
#include "model/stream_masks.hpp"
#include "ops/rows/quantize.hpp"
#include "text/tokenizer_files.hpp"

namespace retain::detail {
namespace {

/// The head loses more at q4 than any layer does, and an error in a gate stays in the state. Up to
/// this size, q8 costs only half a megabyte.
constexpr Index kMostWeightsOfSmallHead = Index{1} << 20;
/// About how many weights are converted at a time.
constexpr Index kPieceWeights = Index{1} << 20;

void require_packable(const Tensor& matrix, Index first_row, const std::vector<float>& values) {
  const auto bad = std::ranges::find_if_not(
      values, [](float value) { return std::abs(value) <= kLargestPackedWeight; });
  if (bad == values.end()) return;
  const Index at = bad - values.begin();
  fail(matrix.label, " holds ", *bad, " at ",
       to_string({first_row + at / matrix.dims[1], at % matrix.dims[1]}),
       ", which cannot be quantised");
}

/// Of valid JSON. Indentation is a third of a tokenizer.json.
std::string without_spacing(std::string_view json) {
  std::string compact;
  bool is_in_string = false;
  bool is_escaped = false;
  for (const char c : json) {
    if (c == '"' && !is_escaped) is_in_string = !is_in_string;
    is_escaped = c == '\\' && !is_escaped;
    if (is_in_string || std::string_view(" \t\r\n").find(c) == std::string_view::npos) compact += c;
  }
  return compact;
}

/// A file that carried a broken tokenizer would fail only once its source may be gone.
TokenizerFiles read_usable_tokenizer(const std::filesystem::path& source) {
  require(!source.empty(), "the model was not loaded from files, so its tokenizer cannot be kept");
  try {
    TokenizerFiles files = read_tokenizer_files(source);
    if (!files.empty()) make_tokenizer(files, locate_tokenizer(source));
    if (files.contains(kTokenizerJson))
      files[kTokenizerJson] = without_spacing(files[kTokenizerJson]);
    return files;
  } catch (const Error& error) {
    fail(error.what(), "; --no-tokenizer converts the model without it");
  }
}

/// One tensor of the file, and what it is made from.
struct Part {
  TensorWriter::Entry entry;
  Tensor source;
  std::string type;  ///< The Tensor::type that it becomes.
};

Part copied(const std::string& name, const Tensor& source) {
  return {{name, source.dims, source.type}, source, source.type};
}

/// A model that is q4 already keeps the matrices that were given q8.
std::vector<std::string> matrix_types(const ModelData& model, WeightType weights) {
  const bool stays = weights == WeightType::q4 && has_packing(model, Packing::q4);
  std::vector<std::string> types;
  for (const auto& [name, role, tensor] : model.matrices) {
    types.push_back(stays && find_packing(tensor.type) ? tensor.type
                                                       : matrix_type(weights, role, tensor.dims));
  }
  return types;
}

/// Calls `take` with one piece after another, each of whole tiles.
template <class Take>
void convert_in_pieces(Workers& workers, const Tensor& matrix, const std::string& type,
                       const Take& take) {
  const Index rows = matrix.dims[0];
  const Index step = round_up(divide_up(kPieceWeights, matrix.dims[1]), cpu::kTileOutputs);
  for (Index first = 0; first < rows; first += step) {
    take(convert_rows(workers, matrix, first, std::min(step, rows - first), type));
  }
}

Part converted(const NamedMatrix& matrix, const std::string& type) {
  const Dims& dims = matrix.tensor.dims;
  Part part = copied(matrix.name, matrix.tensor);
  part.type = part.entry.type = type;
  if (const std::optional<Packing> packing = find_packing(part.type)) {
    part.entry.type = "U8";
    part.entry.dims = packed_dims(*packing, dims[0], dims[1]);
  }
  return part;
}

std::vector<Part> list_parts(const ModelData& model, WeightType weights,
                             const TokenizerFiles& tokenizer) {
  std::vector<Part> parts;
  parts.reserve(model.matrices.size() + model.tensors.size() + tokenizer.size());
  for (const std::string& type : matrix_types(model, weights)) {
    parts.push_back(converted(model.matrices[parts.size()], type));
  }
  for (const auto& [name, tensor] : model.tensors) parts.push_back(copied(name, tensor));
  for (const auto& [name, bytes] : tokenizer) {
    parts.push_back(
        copied(concat(kTokenizerTensorPrefix, name), {name, "U8", {std::ssize(bytes)}, bytes, {}}));
  }
  // The format allows no gaps. In this order each tensor is aligned as far as its own size is.
  std::ranges::stable_sort(parts, std::greater(), [](const Part& part) {
    return std::gcd(part.entry.bytes(), Index{kCacheLine});
  });
  return parts;
}

std::optional<CArrayText> array_for(const std::filesystem::path& path,
                                    const ConvertOptions& options) {
  if (options.format == ConvertFormat::safetensors) {
    require(options.symbol.empty(), "a symbol was given, but only a C array has one");
    return std::nullopt;
  }
  return CArrayText(options.symbol.empty() ? symbol_for(path.stem().native()) : options.symbol,
                    options.format == ConvertFormat::c_header);
}

/// Takes a converted model's bytes, as they are or into an array, and ends them with their
/// checksum.
class ConvertedFile {
 public:
  ConvertedFile(const std::filesystem::path& path, std::optional<CArrayText> array, Index bytes)
      : file_(path), array_(std::move(array)) {
    if (array_) put(array_->opening(bytes));
  }

  void write(std::string_view bytes) {
    hash_.add(bytes);
    if (!array_) return put(bytes);
    for (std::size_t done = 0; done < bytes.size(); done += kHugePage) {
      put(array_->elements(bytes.substr(done, kHugePage)));
    }
  }

  void commit() {
    const std::uint64_t checksum = hash_.value();
    write({reinterpret_cast<const char*>(&checksum), sizeof checksum});
    if (array_) put(array_->closing());
    file_.commit();
  }

 private:
  void put(std::string_view bytes) { file_.write(std::as_bytes(std::span(bytes))); }

  OutputFile file_;
  std::optional<CArrayText> array_;
  Hash hash_;
};

void write_part(Workers& workers, const Part& part, const ConvertOptions& options,
                ConvertedFile& file) {
  const auto write = [&](const Tensor& tensor) {
    file.write(tensor.bytes);
    if (options.on_progress) options.on_progress(tensor.type == "U8" ? 0 : tensor.size());
  };
  if (part.type == part.source.type) return write(part.source);
  convert_in_pieces(workers, part.source, part.type, write);
}

}  // namespace

std::string matrix_type(WeightType weights, MatrixRole role, const Dims& dims) {
  // These two are small, and rounding a frame to 8 bits would lose its weaker features.
  if (weights == WeightType::f32 || role == MatrixRole::frames) return "F32";
  if (weights == WeightType::bf16) return "BF16";
  const bool is_spared =
      role != MatrixRole::layer && element_count(dims) <= kMostWeightsOfSmallHead;
  return std::string(name_of(weights == WeightType::q8 || is_spared ? Packing::q8 : Packing::q4));
}

Tensor convert_rows(Workers& workers, const Tensor& matrix, Index first, Index count,
                    const std::string& type) {
  const Weights weights = weights_of(matrix);
  const Dims dims = {count, weights.inputs};
  std::vector<float> values(element_count(dims));
  for (Index row = 0; row < count; ++row) {
    copy_row(weights, first + row, &values[row * weights.inputs]);
  }
  const std::optional<Packing> packing = find_packing(type);
  if (!packing) {
    return make_tensor(matrix.label, dims, values, type == "F32" ? DType::f32 : DType::bf16);
  }
  require_packable(matrix, first, values);
  const auto bytes = std::make_shared<AlignedBytes>(packed_bytes(*packing, count, weights.inputs));
  quantize(workers, values, weights.inputs, *packing,
           reinterpret_cast<std::int8_t*>(bytes->data()));
  return {matrix.label, type, dims, {bytes->data(), bytes->size()}, bytes};
}

Tensor convert_matrix(Workers& workers, const Tensor& matrix, const std::string& type) {
  if (type == matrix.type) return matrix;
  const auto bytes = std::make_shared<AlignedBytes>();
  bytes->reserve(converted({.name = {}, .role = {}, .tensor = matrix}, type).entry.bytes());
  convert_in_pieces(workers, matrix, type, [&](const Tensor& piece) {
    bytes->insert(bytes->end(), piece.bytes.begin(), piece.bytes.end());
  });
  return {matrix.label, type, matrix.dims, {bytes->data(), bytes->size()}, bytes};
}

bool has_packing(const ModelData& model, Packing packing) {
  return std::ranges::any_of(model.matrices, [&](const NamedMatrix& matrix) {
    return matrix.tensor.type == name_of(packing);
  });
}

}  // namespace retain::detail

namespace retain {

using namespace detail;

Model convert(Context& context, const Model& model, WeightType weights) {
  Workers& workers = Workers::of(context);
  const ModelData& data = data_of(model);
  Checkpoint tensors(TensorFile{});
  for (const auto& [name, tensor] : data.tensors) tensors.put(name, tensor);
  const std::vector<std::string> types = matrix_types(data, weights);
  for (std::size_t i = 0; i < types.size(); ++i) {
    const auto& [name, role, tensor] = data.matrices[i];
    tensors.put(name, convert_matrix(workers, tensor, types[i]));
    tensor.release_pages();
  }
  data.files.require_unchanged();
  ModelData result = build_model(data.architecture, tensors);
  result.files = data.files;
  result.before_masking = data.before_masking;
  return make_model(std::move(result));
}

Index detail::write_converted(Context& context, const Model& model,
                              const std::filesystem::path& path, const ConvertOptions& options,
                              const std::function<void(ModelData&)>& prepare) {
  std::optional<CArrayText> array = array_for(path, options);
  ModelData data = data_of(model);
  data.architecture = StreamMasks(data, options.keep).as_default();
  const TokenizerFiles tokenizer =
      options.keeps_tokenizer ? read_usable_tokenizer(data.tokenizer->origin) : TokenizerFiles();
  prepare(data);
  const std::vector<Part> parts = list_parts(data, options.weights, tokenizer);
  Metadata metadata;
  metadata["format"] = kConvertedFormat;
  metadata["format_version"] = concat(kConvertedVersion);
  metadata["weights"] = name_of(options.weights);
  metadata["config"] = own_config(data);
  std::vector<TensorWriter::Entry> entries;
  for (const Part& part : parts) {
    entries.push_back(part.entry);
    if (find_packing(part.type)) metadata[concat(kPackingPrefix, part.entry.name)] = part.type;
  }
  entries.push_back({kChecksumTensor, {sizeof(std::uint64_t)}, "U8"});

  const std::string header = safetensors_header(entries, metadata);
  const Index bytes =
      std::transform_reduce(entries.begin(), entries.end(), Index{std::ssize(header)}, std::plus(),
                            std::mem_fn(&TensorWriter::Entry::bytes));
  ConvertedFile file(path, std::move(array), bytes);
  file.write(header);
  for (const Part& part : parts) {
    write_part(Workers::of(context), part, options, file);
    part.source.release_pages();
  }
  data.files.require_unchanged();
  file.commit();
  return bytes;
}

}  // namespace retain
