#include "formats/pytorch/torch_file.hpp"

#include <algorithm>
#include <array>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <utility>
#include <vector>

#include "base/fail.hpp"
#include "formats/pytorch/pickle.hpp"
#include "formats/pytorch/pickled_numbers.hpp"
#include "formats/strided.hpp"

namespace retain::detail {
namespace {

using Kind = PickleValue::Kind;
using Storages = std::map<std::string, SharedBytes, std::less<>>;

constexpr std::size_t kMostEntries = std::size_t{1} << 16;
constexpr std::size_t kLongestString = 1024;
constexpr int kMostDepth = 64;
/// In all the lists and arrays that become metadata.
constexpr Index kMostListedNumbers = Index{1} << 16;

struct TypeNames {
  std::string_view storage;
  std::string_view dtype;
  const char* ours;
};
constexpr std::array<TypeNames, 17> kTypes = {{
    {"DoubleStorage", "float64", "F64"},
    {"FloatStorage", "float32", "F32"},
    {"HalfStorage", "float16", "F16"},
    {"BFloat16Storage", "bfloat16", "BF16"},
    {"LongStorage", "int64", "I64"},
    {"IntStorage", "int32", "I32"},
    {"ShortStorage", "int16", "I16"},
    {"CharStorage", "int8", "I8"},
    {"ByteStorage", "uint8", "U8"},
    {"UntypedStorage", "uint8", "U8"},
    {"BoolStorage", "bool", "BOOL"},
    {"ComplexFloatStorage", "complex64", "C64"},
    {"", "uint64", "U64"},
    {"", "uint32", "U32"},
    {"", "uint16", "U16"},
    {"", "float8_e4m3fn", "F8_E4M3"},
    {"", "float8_e5m2", "F8_E5M2"},
}};

/// Our name for the type that a storage class or a dtype stands for.
const char* type_of(const PickleValue& global, const std::string& label) {
  for (const TypeNames& type : kTypes) {
    if (!global.text.empty() && (global.text == type.storage || global.text == type.dtype)) {
      return type.ours;
    }
  }
  fail(label, " is of the type ", global.text.substr(0, kLongestString),
       ", which is not supported");
}

void expect(bool condition, const std::string& label) {
  require(condition, label, " is not laid out as PyTorch saves a tensor");
}

const PickleValue& item(const PickleValue& tuple, std::size_t place, const std::string& label) {
  expect(place < tuple.items.size(), label);
  return *tuple.items[place];
}

Index size_in(const PickleValue& value, const std::string& label) {
  expect(value.kind == Kind::integer && value.integer >= 0, label);
  return value.integer;
}

Dims sizes_in(const PickleValue& tuple, const std::string& label) {
  expect(tuple.kind == Kind::sequence && tuple.items.size() <= kMostAxes, label);
  Dims counts;
  for (const PickleValue* value : tuple.items) counts.push_back(size_in(*value, label));
  return counts;
}

/// The persistent id ("storage", class, key, device, elements, and in old files a window).
struct StorageId {
  StorageId(const PickleValue& reference, const std::string& label) {
    expect(reference.kind == Kind::persistent, label);
    const PickleValue& id = *reference.first;
    type = type_of(item(id, 1, label), label);
    key = item(id, 2, label).text;
    expect(key.size() <= kLongestString, label);
    require(id.items.size() < 6 || id.items[5]->kind == Kind::none, label,
            " is a window on a storage, from before PyTorch 0.4; load it there and save it again");
  }

  const char* type;
  std::string_view key;
};

bool is_tensor(const PickleValue& value) {
  return value.kind == Kind::call && value.first->kind == Kind::global &&
         value.first->first->text.starts_with("torch.") &&
         value.first->text.starts_with("_rebuild");
}

bool is_dict(const PickleValue& value) {
  // OrderedDict and its like are made by a call, and then filled.
  return value.kind == Kind::dict || (value.kind == Kind::call && !value.items.empty());
}

/// The call that makes the plain tensor inside a Parameter or a subclass.
std::pair<std::string_view, const PickleValue*> unwrap(const PickleValue& call,
                                                       const std::string& label) {
  std::pair inner = {call.first->text, call.second};
  for (int depth = 0; depth < kMostDepth; ++depth) {
    const auto [function, arguments] = inner;
    if (function.starts_with("_rebuild_parameter")) {
      const PickleValue& data = item(*arguments, 0, label);
      expect(is_tensor(data), label);
      inner = {data.first->text, data.second};
    } else if (function.starts_with("_rebuild_from_type")) {
      inner = {item(*arguments, 0, label).text, &item(*arguments, 2, label)};
    }
  }
  return inner;
}

using StorageSource = std::function<SharedBytes(std::string_view key)>;

/// The arguments are (storage, offset, shape, strides, requires_grad, hooks, v3's dtype, flags).
StridedTensor read_tensor(const PickleValue& call, const std::string& label,
                          const StorageSource& storage_for) {
  const auto [function, arguments] = unwrap(call, label);
  const bool has_dtype = function == "_rebuild_tensor_v3";
  require(has_dtype || function == "_rebuild_tensor_v2" || function == "_rebuild_tensor", label,
          " is made by ", function.substr(0, kLongestString),
          ", but only plain dense tensors are supported");
  const std::size_t flags = has_dtype ? 7 : 6;
  require(arguments->items.size() <= flags || arguments->items[flags]->items.empty(), label,
          " is a negated or conjugated view; clone it before saving");

  const StorageId id(item(*arguments, 0, label), label);
  Tensor tensor;
  tensor.label = label;
  tensor.type = has_dtype ? type_of(item(*arguments, 6, label), label) : id.type;
  tensor.dims = sizes_in(item(*arguments, 2, label), label);
  const SharedBytes storage = storage_for(id.key);
  const Index width = element_bytes(tensor.type);
  const Index offset = size_in(item(*arguments, 1, label), label);
  tensor.bytes = storage.bytes.substr(std::min(offset, std::ssize(storage.bytes) / width) * width);
  tensor.owner = storage.owner;
  tensor.is_mapped = storage.is_mapped;
  return {std::move(tensor), sizes_in(item(*arguments, 3, label), label)};
}

bool holds_weights(const PickleValue& dict) {
  for (std::size_t i = 0; i + 1 < dict.items.size(); i += 2) {
    if (dict.items[i]->text.ends_with(".weight") && is_tensor(*dict.items[i + 1])) return true;
  }
  return false;
}

/// Among `root` and the dicts in it, at any depth.
std::vector<const PickleValue*> dicts_of_weights(const PickleValue& root) {
  std::vector<const PickleValue*> found;
  std::set<const PickleValue*> seen;
  for (std::vector<const PickleValue*> pending = {&root}; !pending.empty();) {
    const PickleValue* value = pending.back();
    pending.pop_back();
    if (!is_dict(*value) || !seen.insert(value).second) continue;
    if (holds_weights(*value)) {
      found.push_back(value);
    } else {
      pending.insert(pending.end(), value->items.begin(), value->items.end());
    }
  }
  return found;
}

/// Training scripts save the weights beside the optimizer's state and the like.
const PickleValue& state_dict_in(const PickleValue& root) {
  if (const auto found = dicts_of_weights(root); found.size() == 1) return *found.front();
  for (const std::string_view key :
       {"model", "state_dict", "model_state_dict", "model_state", "module", "net"}) {
    for (std::size_t i = 0; is_dict(root) && i + 1 < root.items.size(); i += 2) {
      if (root.items[i]->text == key && is_dict(*root.items[i + 1])) return *root.items[i + 1];
    }
  }
  return root;  // NOLINT(*-from-parameter): every result is part of it.
}

/// The tensors and metadata in a pickle, by name.
class Contents {
 public:
  Contents(const PickleValue& root, std::filesystem::path path) : path_(std::move(path)) {
    visit(state_dict_in(root), is_tensor(root) ? path_.stem().native() : "", 0);
    require(!tensors_.empty(), path_.native(),
            " holds no dict of tensors; if it is a whole module, save its state_dict() instead");
  }

  TensorFile read(const StorageSource& storage_for, std::size_t file_bytes) const {
    std::map<std::string, StridedTensor> views;
    // Views that are read in place count too, since each may be copied or converted later.
    std::size_t unpacked = 0;
    for (const auto& [name, call] : tensors_) {
      StridedTensor view =
          read_tensor(*call, concat(path_.native(), ": tensor ", name), storage_for);
      unpacked += view.dense_bytes();
      require(unpacked <= most_unpacked_bytes(file_bytes), path_.native(), " unpacks to more than ",
              most_unpacked_bytes(file_bytes), " bytes; clone its tensors before saving");
      views.emplace(name, std::move(view));
    }
    TensorFile file;
    file.path = path_;
    file.metadata = metadata_;
    for (const auto& [name, view] : views) file.tensors[name] = view.dense();
    return file;
  }

 private:
  void visit(const PickleValue& value, const std::string& name, int depth) {
    require(depth <= kMostDepth, path_.native(), " nests more than ", kMostDepth, " deep");
    require(name.size() <= kLongestString, path_.native(), " has a name of more than ",
            kLongestString, " bytes");
    require(tensors_.size() + metadata_.size() < kMostEntries, path_.native(), " has more than ",
            kMostEntries, " entries");
    if (is_tensor(value)) {
      require(tensors_.emplace(name, &value).second, path_.native(), " has two tensors ", name);
    } else if (!value.items.empty() && visited_.insert(&value).second) {
      visit_items(value, name.empty() ? name : name + ".", depth + 1);
    }
  }

  void visit_items(const PickleValue& container, const std::string& prefix, int depth) {
    const std::size_t step = is_dict(container) ? 2 : 1;
    for (std::size_t i = 0; i + step <= container.items.size(); i += step) {
      const PickleValue& value = *container.items[i + step - 1];
      const bool is_setting = step == 2 && depth == 1;
      if (!is_setting && !is_tensor(value) && value.items.empty()) continue;
      const std::string key =
          step == 2 ? text_of(*container.items[i]).value_or("?") : std::to_string(i);
      const std::size_t before = tensors_.size();
      visit(value, prefix + key, depth);
      // What cannot be read is still noted, so that a reader can refuse it.
      if (is_setting && tensors_.size() == before && value.kind != Kind::none) {
        metadata_[key] = text_of(value).value_or("(a Python object)");
      }
    }
  }

  /// Numbers or a short string.
  std::optional<std::string> text_of(const PickleValue& value) {
    if (value.kind != Kind::string) return numbers_as_text(value, numbers_left_);
    if (value.text.size() > kLongestString) return std::nullopt;
    return std::string(value.text);
  }

  std::filesystem::path path_;
  std::map<std::string, const PickleValue*> tensors_;
  std::map<std::string, std::string> metadata_;
  std::set<const PickleValue*> visited_;
  Index numbers_left_ = kMostListedNumbers;
};

constexpr std::string_view kPickleMember = "data.pkl";

/// The one folder that holds all of the archive's members, with its slash.
std::optional<std::string> folder_of(const ZipArchive& archive) {
  for (const auto& [name, member] : archive.members()) {
    const std::size_t length = name.find('/') + 1;
    if (length > 0 && name.substr(length) == kPickleMember) return name.substr(0, length);
  }
  return std::nullopt;
}

/// After an old file's pickle comes a list of keys, and for each a count of elements and those.
Storages read_old_storages(ByteReader& input, const Pickle& pickle, const SharedBytes& file) {
  std::map<std::string_view, Index> widths;
  for (const PickleValue& value : pickle.values()) {
    if (value.kind != Kind::persistent || value.first->items.empty()) continue;
    if (value.first->items[0]->text != "storage") continue;
    const StorageId id(value, input.label());
    widths[id.key] = element_bytes(id.type);
  }
  Storages storages;
  const Pickle keys(input);
  for (const PickleValue* key : keys.root().items) {
    const auto width = widths.find(key->text);
    require(width != widths.end(), input.label(), " lists a storage that no tensor has");
    const auto count = std::min<std::uint64_t>(input.number<std::uint64_t>(), file.bytes.size());
    storages[std::string(key->text)] = file.share(input.take(count * width->second));
  }
  return storages;
}

}  // namespace

bool is_torch_archive(const ZipArchive& archive) { return folder_of(archive).has_value(); }

TensorFile read_torch_archive(ZipArchive& archive, const std::filesystem::path& path) {
  const std::string folder = folder_of(archive).value_or("");
  require(!archive.members().contains(folder + "constants.pkl"), path.native(),
          " is a TorchScript module; save its state_dict() with torch.save instead");
  require(!archive.members().contains(folder + "byteorder") ||
              archive.view(folder + "byteorder").bytes == "little",
          path.native(),
          " was saved on a big-endian machine; load it in PyTorch and save it again");
  const SharedBytes bytes = archive.view(concat(folder, kPickleMember));
  ByteReader input(bytes.bytes, path.native());
  const Pickle pickle(input);

  Storages storages;
  const auto storage_for = [&](std::string_view key) {
    const auto [place, is_new] = storages.try_emplace(std::string(key));
    if (is_new) place->second = archive.view(concat(folder, "data/", key));
    return place->second;
  };
  return Contents(pickle.root(), path).read(storage_for, archive.file_bytes());
}

TensorFile read_old_torch_file(const SharedBytes& file, const std::filesystem::path& path) {
  ByteReader input(file.bytes, path.native());
  // The magic number, a version, and facts about the machine. Storages are little-endian on any.
  for (int i = 0; i < 3; ++i) const Pickle skipped(input);
  const Pickle pickle(input);
  const Storages storages = read_old_storages(input, pickle, file);
  const auto storage_for = [&](std::string_view key) {
    const auto found = storages.find(key);
    if (found == storages.end()) fail(path.native(), " has no storage ", key);
    return found->second;
  };
  return Contents(pickle.root(), path).read(storage_for, file.bytes.size());
}

}  // namespace retain::detail
