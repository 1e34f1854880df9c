#include "formats/checkpoint/zero_runs.hpp"

#include <algorithm>
#include <cmath>
#include <functional>
#include <vector>

#include "base/fail.hpp"

namespace retain::detail {
namespace {

constexpr std::size_t kLeastRun = 4096;
constexpr std::size_t kLeastLastRun = 64;
constexpr std::size_t kSector = 512;
/// Among this many weights, zeros may be chance.
constexpr std::size_t kFewWeights = 16;
/// Stands for a weight in a packed matrix, where up to 128 bytes on end belong to different rows.
constexpr std::size_t kPackedBytes = 16;
constexpr const char* kPlainNorms = ".linear_attn.";

struct Extent {
  std::size_t begin;
  std::size_t end;

  std::size_t size() const { return end - begin; }
  bool holds(std::size_t place) const { return place >= begin && place < end; }
};

/// A matrix, or a norm's weight as one row. Biases and tables are often zero, and tell nothing.
struct WeightRows {
  const std::string* name;
  std::string_view bytes;
  Extent in_file;
  std::size_t weight_bytes;
  std::size_t width;
  bool is_norm;

  std::size_t size() const { return bytes.size() / weight_bytes; }

  /// Its name up to the end of the first number. Empty outside the layers.
  std::string_view layer() const {
    const std::size_t number = name->find_first_of("0123456789");
    return std::string_view(*name).substr(
        0, number == std::string::npos ? 0 : name->find('.', number));
  }

  /// Pruning by a mask leaves −0 too.
  bool is_zero(std::size_t index) const {
    const std::string_view weight = bytes.substr(index * weight_bytes, weight_bytes);
    return weight.find_first_not_of('\0') >= weight_bytes - 1 && (weight.back() & 0x7F) == 0;
  }

  /// The share of `range` that is not zero, leaving out `hidden`. 1 if that leaves nothing.
  double density(Extent range, Extent hidden) const {
    double seen = 0;
    double filled = 0;
    for (std::size_t i = range.begin; i < range.end; ++i) {
      if (hidden.holds(i)) continue;
      ++seen;
      filled += is_zero(i) ? 0 : 1;
    }
    return seen > 0 ? filled / seen : 1;
  }

  /// Whether the weights within a row's length of `zeros` are nearly all filled.
  bool is_dense_beside(Extent zeros) const {
    const Extent near = {zeros.begin - std::min(zeros.begin, width),
                         std::min(size(), zeros.end + width)};
    return std::min(density({near.begin, zeros.begin}, zeros),
                    density({zeros.end, near.end}, zeros)) > 0.9;
  }
};

/// Qwen3.5 stores its norms less 1, but for those in `linear_attn`. So before training they are
/// zeros.
bool has_untrained_offset_norms(const TensorFile& file) {
  const auto first_with = [&](const char* part) {
    return std::ranges::find_if(file.tensors, [&](const auto& entry) {
      return entry.first.find(part) != std::string::npos;
    });
  };
  const auto norm = first_with("input_layernorm");
  return first_with(kPlainNorms) != file.tensors.end() && norm != file.tensors.end() &&
         norm->second.bytes.find_first_not_of('\0') == std::string_view::npos;
}

/// In the order of the file, with no two that overlap.
std::vector<WeightRows> list_weights(const TensorFile& file) {
  const std::string_view whole = file.whole.bytes;
  const bool norms_are_zeros = has_untrained_offset_norms(file);
  std::vector<WeightRows> all;
  for (const auto& [name, tensor] : file.tensors) {
    const char* data = tensor.bytes.data();
    const bool is_in_place =
        !std::less()(data, whole.data()) && std::less()(data, whole.data() + whole.size());
    const bool is_packed = tensor.type == "U8" && tensor.dims.size() == 3;
    if (!is_in_place || tensor.bytes.empty() || !name.ends_with(".weight")) continue;
    if (!is_packed && tensor.dims.size() != 1 && tensor.dims.size() != 2) continue;
    const bool is_norm = tensor.dims.size() == 1;
    if (is_norm && norms_are_zeros && name.find(kPlainNorms) == std::string::npos) continue;
    const std::size_t begin = data - whole.data();
    const std::size_t weight = is_packed ? kPackedBytes : element_bytes(tensor.type);
    const std::size_t row = tensor.bytes.size() / (is_norm ? 1 : tensor.dims[0]);
    if (weight == 0 || row % weight != 0) continue;
    all.push_back(
        {&name, tensor.bytes, {begin, begin + tensor.bytes.size()}, weight, row / weight, is_norm});
  }
  std::ranges::stable_sort(all, {}, [](const WeightRows& rows) { return rows.in_file.begin; });
  std::vector<WeightRows> apart;
  for (const WeightRows& rows : all) {
    if (apart.empty() || apart.back().in_file.end <= rows.in_file.begin) apart.push_back(rows);
  }
  return apart;
}

class RunJudge {
 public:
  explicit RunJudge(const TensorFile& file)
      : weights_(list_weights(file)), file_bytes_(file.whole.bytes.size()) {}

  /// The name of the first weight that the run touches, if the run is damage.
  const std::string* damaged_by(Extent run) const {
    const auto first = std::ranges::upper_bound(
        weights_, run.begin, {}, [](const WeightRows& rows) { return rows.in_file.end; });
    const std::string* name = nullptr;
    int cuts = 0;  // The tensors of which it takes a fair part, but not all.
    int dense_cuts = 0;
    bool takes_matrix = false;
    bool takes_norm = false;
    bool takes_outer_norm = false;
    for (auto rows = first; rows != weights_.end() && rows->in_file.begin < run.end; ++rows) {
      const Extent zeros = weights_within(*rows, run);
      if (zeros.size() == 0) continue;
      if (name == nullptr) name = rows->name;
      if (zeros.size() == rows->size()) {
        (rows->is_norm ? takes_norm : takes_matrix) = true;
        takes_outer_norm = takes_outer_norm || (rows->is_norm && rows->layer().empty());
      } else if (tears_row(*rows, zeros, zeros.begin) || tears_row(*rows, zeros, zeros.end - 1)) {
        return name;
      } else if (zeros.size() >= (rows->is_norm ? kFewWeights : rows->width)) {
        ++cuts;
        if (rows->is_dense_beside(zeros)) ++dense_cuts;
      }
    }
    // A layer may be pruned whole, with its norms, and heads on both sides of a tensor's end.
    const bool is_last = run.end == file_bytes_;
    if (is_last && takes_norm && !is_pruned_ending(first)) return name;
    // Pruned blocks can take a small matrix whole, but a missing piece ends where a sector does.
    const bool ends_sector = run.end % kSector < kFewWeights;
    const bool is_damage =
        (takes_norm && cuts > 0) ||
        (takes_matrix && dense_cuts >= (is_last ? 1 : 2) && (is_last || ends_sector)) ||
        (is_last && takes_norm && (takes_outer_norm || !takes_matrix));
    return is_damage ? name : nullptr;
  }

 private:
  /// Whether the weights from `first` on are whole layers, or a part of just the last one.
  bool is_pruned_ending(std::vector<WeightRows>::const_iterator first) const {
    return first != weights_.begin() && (first->layer() != std::prev(first)->layer() ||
                                         first->layer() == weights_.back().layer());
  }

  static Extent weights_within(const WeightRows& rows, Extent run) {
    const std::size_t begin = std::max(run.begin, rows.in_file.begin) - rows.in_file.begin;
    const std::size_t end = std::min(run.end, rows.in_file.end) - rows.in_file.begin;
    const std::size_t first = (begin + rows.weight_bytes - 1) / rows.weight_bytes;
    return {first, std::max(first, end / rows.weight_bytes)};
  }

  /// Whether `zeros` take only a part of the row that holds the weight `place`, although that row
  /// and those beside it are so dense that neither chance nor a pruned column or block explains it.
  bool tears_row(const WeightRows& rows, Extent zeros, std::size_t place) const {
    const std::size_t width = rows.width;
    const Extent row = {place / width * width, (place / width + 1) * width};
    const Extent gap = {std::max(zeros.begin, row.begin), std::min(zeros.end, row.end)};
    if (gap.size() == width) return false;
    double density = std::min(0.9, rows.density(row, zeros));
    bool has_witness = false;
    const auto compare = [&](const WeightRows& other, std::size_t begin, Extent hidden) {
      has_witness = true;
      density = std::min(density, other.density({begin, begin + gap.size()}, hidden));
    };
    // The nearest rows in which these columns are not all within the run.
    const auto is_hidden = [&](std::size_t begin) {
      return zeros.holds(begin) && zeros.holds(begin + gap.size() - 1);
    };
    std::size_t above = gap.begin;
    while (above >= width && is_hidden(above)) above -= width;
    if (!is_hidden(above)) compare(rows, above, zeros);
    std::size_t below = gap.begin;
    while (is_hidden(below)) below += width;
    if (below < rows.size()) compare(rows, below, zeros);
    if (rows.is_norm) {
      const auto other = std::ranges::find_if(weights_, [&](const WeightRows& norm) {
        return norm.is_norm && norm.width == width && &norm != &rows;
      });
      if (other != weights_.end()) compare(*other, gap.begin, {0, 0});
    }
    return has_witness && density >= 1.0 / 3 &&
           std::pow(1 - density, static_cast<double>(gap.size())) < 1e-12;
  }

  std::vector<WeightRows> weights_;
  std::size_t file_bytes_;
};

/// The longest that holds the byte at `place`, which is zero.
Extent zeros_around(std::string_view bytes, std::size_t place) {
  return {bytes.find_last_not_of('\0', place) + 1,
          std::min(bytes.find_first_not_of('\0', place), bytes.size())};
}

}  // namespace

void require_own_zeros(const TensorFile& weights) {
  const std::string_view bytes = weights.whole.bytes;
  const RunJudge judge(weights);
  std::size_t judged = 0;
  const auto look_at = [&](std::size_t place) {
    if (place < judged || bytes[place] != '\0') return;
    const Extent run = zeros_around(bytes, place);
    judged = run.end;
    if (run.size() < (run.end == bytes.size() ? kLeastLastRun : kLeastRun)) return;
    if (const std::string* name = judge.damaged_by(run)) {
      fail(weights.path.native(), " is damaged: it has ", run.size(), " bytes of zeros from byte ",
           run.begin, " on, in tensor ", *name, kGetItAgain);
    }
  };
  weights.whole.read_through([&](std::string_view piece) {
    const std::size_t start = piece.data() - bytes.data();
    for (std::size_t i = 0; i < piece.size(); i += kLeastRun) look_at(start + i);
  });
  if (!bytes.empty()) look_at(bytes.size() - 1);
}

}  // namespace retain::detail
