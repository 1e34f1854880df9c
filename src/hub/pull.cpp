#include "retain/pull.hpp"

#include <algorithm>
#include <cerrno>
#include <map>
#include <optional>
#include <system_error>
#include <utility>
#include <vector>

#include "base/fail.hpp"
#include "base/strings/counts.hpp"
#include "formats/checkpoint/model_files.hpp"
#include "formats/checkpoint/model_path.hpp"
#include "formats/json.hpp"
#include "hub/remote.hpp"
#include "hub/settings.hpp"
#include "hub/store.hpp"
#include "import/dialects.hpp"

namespace retain::detail {
namespace {

namespace fs = std::filesystem;

/// As much as is ever read of a configuration, an index or a tokenizer.
constexpr std::uint64_t kMostBytesBesideWeights = std::uint64_t{100} << 20;
constexpr const char* kMakeRoom =
    "; free some space, or set HF_HUB_CACHE to a folder on another disk, and run this again";

std::string in_mebibytes(double bytes) { return format_count(bytes / 0x1p20) + " MiB"; }

class Pull {
 public:
  Pull(const RepositoryName& name, fs::path cache, PullObserver& observer)
      : name_(name), cache_(std::move(cache)), observer_(observer), remote_(name, observer) {}

  fs::path run() {
    observer_.show("looking for the files", 0, 0);
    // A converted model needs nothing beside it.
    const std::optional<RemoteFile> config = find_small(kModelConfig);
    const std::optional<RemoteFile> converted = config ? std::nullopt : remote_.find(kModelWeights);
    if (!config && !converted) remote_.refuse_repository();
    store_.emplace(cache_, name_.folder, remote_.commit(), observer_);

    if (config) warn_if_unknown(*config);
    const std::vector<RemoteFile> files =
        config ? list_checkpoint(*config) : std::vector{*converted};
    require_room(count_missing_bytes(files));

    std::vector<StoredFile> stored;
    stored.reserve(files.size());
    for (const RemoteFile& file : files) stored.push_back({file.name, fetch(file)});
    require(config || kind_of_file(stored.front().content) == FileKind::converted_model,
            name_.repository, " has no ", kModelConfig, ", and its ", kModelWeights,
            " is not a converted model");
    fs::path snapshot = store_->publish(stored, remote_.absent_files(), name_.revision);
    warn_of_unchecked(files);
    return snapshot;
  }

 private:
  std::optional<RemoteFile> find_small(const std::string& name) {
    std::optional<RemoteFile> file = remote_.find(name);
    if (!file) return file;
    file->most_bytes = kMostBytesBesideWeights;
    if (file->size > file->most_bytes) file->refuse_as_too_large();
    return file;
  }

  bool list_if_there(const std::string& name, std::vector<RemoteFile>& files) {
    const std::optional<RemoteFile> file = find_small(name);
    if (file) files.push_back(*file);
    return file.has_value();
  }

  /// Each file comes before those that would have the loader look for it.
  std::vector<RemoteFile> list_checkpoint(const RemoteFile& config) {
    std::vector<RemoteFile> files;
    list_if_there(kGenerationConfig, files);
    for (const char* name : kTokenizerSettings) list_if_there(name, files);
    if (!list_if_there(kTokenizerJson, files) && !list_if_there(kTokenizerModel, files)) {
      // Without these, a tokenizer that we cannot read would look like none at all.
      for (const std::string name : kSignsOfTokenizer) {
        if (name != kTokenizerConfig) list_if_there(name, files);
      }
    }
    list_weights(files);
    files.push_back(config);
    return files;
  }

  void list_weights(std::vector<RemoteFile>& files) {
    for (const std::string name : kUsualWeights) {
      if (const std::optional<RemoteFile> whole = remote_.find(name)) {
        files.push_back(*whole);
        return;
      }
      if (const std::optional<RemoteFile> index = find_small(name + kIndexSuffix)) {
        for (const auto& shard : shards_named_by(read_json(*index))) {
          files.push_back(remote_.get(shard.first));
        }
        files.push_back(*index);
        return;
      }
    }
    fail(name_.repository, " has no model.safetensors, pytorch_model.bin or model.pt, whole or in ",
         "shards; download its weights by hand, and give their folder to --model");
  }

  Json read_json(const RemoteFile& file) {
    const fs::path content = fetch(file);
    const std::string label = concat(name_.repository, "/", file.name);
    require(!fs::is_empty(content), label, " is empty");
    return Json::parse(WholeFile(content).bytes(), label);
  }

  /// Before the weights, so that the user can save the wait.
  void warn_if_unknown(const RemoteFile& config) {
    fetch(config);  // A failure to get it is no mere warning.
    try {
      require_known_model(read_json(config));
    } catch (const Error& error) {
      observer_.warn(concat("this model is being downloaded, but cannot be run: ", error.what()));
    }
  }

  void require_room(double needed) const {
    const fs::space_info disk = fs::space(cache_ / name_.folder);
    const auto available = static_cast<double>(disk.available);
    // Some network file systems give no figures.
    require(needed <= available || disk.capacity == 0, "the disk is too full: ", name_.repository,
            " needs another ", in_mebibytes(needed), ", and ", cache_.native(), " has ",
            in_mebibytes(available), kMakeRoom);
  }

  /// Also notes which files the cache has. As a real number, since the server's may overflow a sum.
  double count_missing_bytes(const std::vector<RemoteFile>& files) {
    double missing = 0;
    done_ = 0;
    for (const RemoteFile& file : files) {
      if (contents_.contains(file.name)) continue;
      if (const std::optional<fs::path> found = store_->find(file)) {
        contents_[file.name] = *found;
        continue;
      }
      const std::uint64_t size = file.size.value_or(0);
      total_ += size;
      missing += static_cast<double>(size - std::min(size, store_->bytes_begun(file)));
    }
    return missing;
  }

  fs::path fetch(const RemoteFile& file) {
    if (contents_.contains(file.name)) return contents_.at(file.name);
    const fs::path content = store_->add(file, [&](PartialFile& partial) {
      const auto show = [&] { observer_.show("downloading", done_ + partial.size(), total_); };
      remote_.download(file, partial, show);
    });
    done_ += file.size.value_or(0);
    return contents_[file.name] = content;
  }

  void warn_of_unchecked(const std::vector<RemoteFile>& files) {
    const auto unchecked =
        std::ranges::count_if(files, [](const RemoteFile& file) { return file.checksum.empty(); });
    if (unchecked == 0) return;
    observer_.warn(concat("the server gives no checksum for ", count_of(unchecked, "file"), " of ",
                          std::ssize(files), ", so damage on the way would not be noticed"));
  }

  RepositoryName name_;
  fs::path cache_;
  PullObserver& observer_;
  Remote remote_;
  std::optional<Store> store_;
  std::map<std::string, fs::path> contents_;  ///< Of the files that are whole and checked.
  std::uint64_t done_ = 0;
  std::uint64_t total_ = 0;
};

fs::path find_offline(const RepositoryName& name, const fs::path& cache, const char* variable,
                      PullObserver& observer) {
  try {
    fs::path snapshot = cached_snapshot(cache, name);
    files_of_weights(snapshot);
    observer.warn(concat(variable, " is set, so the copy in the cache was not checked"));
    return snapshot;
  } catch (const Error&) {
    fail(name.repository, " is not in the cache, and ", variable,
         " forbids the network; unset it, and run this again");
  }
}

[[noreturn]] void explain_file_error(const fs::filesystem_error& error, const fs::path& cache) {
  const int code = error.code().value();
  const bool is_full = code == ENOSPC || code == EDQUOT || code == EFBIG;
  const fs::path& path = error.path2().empty() ? error.path1() : error.path2();
  fail(is_full ? "the disk is full: " : "", "cannot write ", (path.empty() ? cache : path).native(),
       ": ", error.code().message(),
       is_full ? kMakeRoom : "; set HF_HUB_CACHE to a folder where you can write files and links");
}

fs::path pull(const std::string& name, PullObserver& observer) {
  std::optional<RepositoryName> wanted = RepositoryName::parse(name);
  // Two dashes stand for the slash in a folder's name, so they could lead into another's.
  require(wanted && wanted->repository.find("--") == std::string::npos, "'", name,
          "' is not a model's name; write OWNER/NAME or OWNER/NAME@REVISION, as in ",
          "HuggingFaceTB/SmolLM2-135M-Instruct");
  if (wanted->revision.empty()) wanted->revision = "main";
  const std::optional<fs::path> cache = hub_cache_folder();
  require(cache.has_value(), "there is no home to keep models in; set HF_HUB_CACHE to a folder");
  if (const char* variable = offline_variable()) {
    return find_offline(*wanted, *cache, variable, observer);
  }
  try {
    return Pull(*wanted, *cache, observer).run();
  } catch (const fs::filesystem_error& error) {
    explain_file_error(error, *cache);
  }
}

}  // namespace
}  // namespace retain::detail

std::filesystem::path retain::pull_model(const std::string& name, PullObserver& observer) {
  return detail::pull(name, observer);
}
